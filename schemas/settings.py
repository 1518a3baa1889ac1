"""Settings for the SDK, the server and the workers: keywords first, then `HUSHTRACE_*` variables."""

import os
import secrets
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ImportString, ValidationError

_Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v)
]
_Lines = Annotated[tuple[str, ...], BeforeValidator(lambda v: v.splitlines() if isinstance(v, str) else v)]
_SECRETS = ("token", "key")


class ConfigurationError(ValueError):
    """A setting is missing or wrong. The message says which, and never quotes it."""


class Settings(BaseModel):
    """Each field is also the variable `HUSHTRACE_<FIELD>`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str = Field("http://127.0.0.1:4318", pattern=r"^https?://[^/\s]+")
    token: str | None = Field(None, pattern=r"^[!-~]+$", repr=False)
    key: str | None = Field(None, min_length=32, repr=False)
    old_keys: _Words = Field((), repr=False)
    """Keys that were rotated out, which servers and workers hold so that look-ups span them."""
    data: Path = Field(default_factory=lambda: user_data_path("hushtrace"))

    capture: Literal["metadata", "summary", "fixture"] = "metadata"
    capture_reasoning: bool = False
    keep_attributes: _Words = ()
    """Attributes whose text is kept, scrubbed, at the `metadata` level."""
    scrub_patterns: _Lines = ()
    """Further regular expressions (RE2) to scrub, one a line."""
    scrubber: ImportString[Callable[[str], str]] | None = None
    """Your own function from text to scrubbed text, or its `module:function`."""
    subject_attributes: _Words = ()
    """Span attributes that name the user, read before the built-in ones."""

    vault: str | None = Field(None, pattern=r"^(s3://.+|[^:]+)$", repr=False)
    """Where sealed fixtures go: a folder, or `s3://bucket/prefix`."""
    vault_key: str | None = Field(None, min_length=32, repr=False)
    """The secret that opens them. For `serve` alone."""
    vault_public_key: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    """An agent seals to this key and no other. Without it, it trusts the gateway's."""

    prices: Path | None = None
    """A TOML file of negotiated rates, private models, tool prices and exchange rates."""

    rate_card: Path | None = None
    """A TOML file of what customers are billed."""

    promotion_reviews: int = Field(100, ge=1)
    """Reviewed findings that a rule needs in a profile before it may be enforced there."""
    promotion_false_alarms: float = Field(0.05, gt=0, le=1)
    """The share of false alarms at which promotion is refused."""

    webhook_url: str | None = Field(None, pattern=r"^https?://[^/\s]+\S*$", repr=False)
    webhook_secret: str | None = Field(None, repr=False)
    webhook_rules: _Words = ("alert",)
    """The rules whose findings go to the webhook."""

    exports: str | None = Field(None, repr=False)
    """Where managed exports are kept: a folder or `s3://bucket/prefix`. By default, in the data folder."""

    clickhouse: str | None = Field(None, pattern=r"^https?://[^/\s]+", repr=False)
    database: str = Field("hushtrace", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    replicated: bool = False
    archive: str | None = Field(None, pattern=r"^(s3://.+|[^:]+)$", repr=False)
    """Where old runs' events go: a folder, or `s3://bucket/prefix`."""

    kafka: str | None = None
    topic: str = Field("hushtrace.events", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    group: str = "hushtrace"
    kafka_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_username: str | None = None
    kafka_password: str | None = Field(None, repr=False)
    kafka_ca: Path | None = None
    kafka_certificate: Path | None = None
    """A PEM file with the client's certificate and private key."""

    @classmethod
    def load(cls, **keywords: Any) -> Self:
        """Read the settings. A token or key given nowhere else comes from the data folder."""
        given = {name: os.environ.get(f"HUSHTRACE_{name.upper()}") or None for name in cls.model_fields}
        try:
            settings = cls.model_validate({k: v for k, v in (given | keywords).items() if v is not None})
        except ValidationError as error:
            faults = (f"HUSHTRACE_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise ConfigurationError("; ".join(faults)) from None
        return settings._with_stored_secrets()

    def with_secrets(self) -> Self:
        """Make the token and the key where missing, readable by this user alone."""
        self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _SECRETS:
            if getattr(self, name) is None:
                self.make_secret(name)
        return self._with_stored_secrets()

    def make_secret(self, name: str) -> None:
        """Write a new secret to this file of the data folder, unless it is there."""
        self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linking a finished file means that a reader never sees half of one.
        with tempfile.NamedTemporaryFile("w", dir=self.data) as draft, suppress(FileExistsError):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, self.data / name)

    def _with_stored_secrets(self) -> Self:
        missing = [name for name in _SECRETS if getattr(self, name) is None]
        found = [name for name in missing if os.access(self.data / name, os.R_OK)]
        stored: dict[str, Any] = {name: (self.data / name).read_text().strip() for name in found}
        if "key" in stored and os.access(self.data / "old_keys", os.R_OK):
            stored["old_keys"] = (*self.old_keys, *(self.data / "old_keys").read_text().split())
        return self.model_copy(update=stored)

    def secret(self, name: Literal["token", "key"]) -> str:
        """The token or the key, for code that cannot work without it."""
        value: str | None = getattr(self, name)
        if not value:
            raise ConfigurationError(
                f"No {name}: set HUSHTRACE_{name.upper()}, "
                f"or run `hushtrace serve` once to make one in {self.data}"
            )
        return value

    def kafka_options(self) -> dict[str, Any]:
        """Connection keywords for any aiokafka client."""
        options: dict[str, Any] = {"bootstrap_servers": self.kafka, "security_protocol": self.kafka_protocol}
        if self.kafka_protocol.endswith("SSL"):
            try:
                options["ssl_context"] = context = ssl.create_default_context(cafile=self.kafka_ca)
                if self.kafka_certificate:
                    context.load_cert_chain(self.kafka_certificate)
            except OSError as error:
                raise ConfigurationError(
                    f"HUSHTRACE_KAFKA_CA or HUSHTRACE_KAFKA_CERTIFICATE: {error}"
                ) from None
        if self.kafka_protocol.startswith("SASL"):
            if not (self.kafka_username and self.kafka_password):
                raise ConfigurationError("SASL needs HUSHTRACE_KAFKA_USERNAME and HUSHTRACE_KAFKA_PASSWORD")
            options |= {
                "sasl_mechanism": self.kafka_mechanism,
                "sasl_plain_username": self.kafka_username,
                "sasl_plain_password": self.kafka_password,
            }
        elif self.kafka_username:
            raise ConfigurationError("HUSHTRACE_KAFKA_USERNAME needs HUSHTRACE_KAFKA_PROTOCOL=SASL_SSL")
        return options
