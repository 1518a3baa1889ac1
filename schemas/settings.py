"""Settings for the SDK, the server and the workers: keywords first, then `HUSHTRACE_*` variables."""

import os
import secrets
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from platformdirs import user_data_path
from pydantic_core import PydanticCustomError, ValidationError

from hushtrace.schemas.checking import Before, Bounds, Model


def _path(given: Any) -> Path:
    try:
        return Path(given)
    except TypeError:
        raise PydanticCustomError("path_type", "Input is not a valid path") from None


def _imported(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    from pydantic import ImportString, TypeAdapter

    return TypeAdapter(ImportString).validate_python(given)


_T = TypeVar("_T")
_Hidden = Annotated[_T, "hidden"]
"""Left out of `repr`: it is a secret, or may hold one."""
_Path = Annotated[Path, Before(_path)]
_Words = Annotated[
    tuple[str, ...], Before(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v)
]
_Lines = Annotated[tuple[str, ...], Before(lambda v: v.splitlines() if isinstance(v, str) else v)]
_SECRETS = ("token", "key")


class ConfigurationError(ValueError):
    """A setting is missing or wrong. The message says which, and never quotes it."""


class Settings(Model):
    """Each field is also the variable `HUSHTRACE_<FIELD>`."""

    url: Annotated[str, Bounds(pattern=r"^https?://[^/\s]+")] = "http://127.0.0.1:4318"
    token: _Hidden[Annotated[str, Bounds(pattern=r"^[!-~]+$")] | None] = None
    key: _Hidden[Annotated[str, Bounds(min_length=32)] | None] = None
    old_keys: _Hidden[_Words] = ()
    """Keys that were rotated out, which servers and workers hold so that look-ups span them."""
    data: _Path = None  # type: ignore[assignment]
    """By default, this user's data folder."""

    capture: Literal["metadata", "summary", "fixture"] = "metadata"
    capture_reasoning: bool = False
    keep_attributes: _Words = ()
    """Attributes whose text is kept, scrubbed, at the `metadata` level."""
    scrub_patterns: _Lines = ()
    """Further regular expressions (RE2) to scrub, one a line."""
    scrubber: Annotated[Callable[[str], str], Before(_imported)] | None = None
    """Your own function from text to scrubbed text, or its `module:function`."""
    subject_attributes: _Words = ()
    """Span attributes that name the user, read before the built-in ones."""

    vault: _Hidden[Annotated[str, Bounds(pattern=r"^(s3://.+|[^:]+)$")] | None] = None
    """Where sealed fixtures go: a folder, or `s3://bucket/prefix`."""
    vault_key: _Hidden[Annotated[str, Bounds(min_length=32)] | None] = None
    """The secret that opens them. For `serve` alone."""
    vault_public_key: Annotated[str, Bounds(pattern=r"^[0-9a-f]{64}$")] | None = None
    """An agent seals to this key and no other. Without it, it trusts the gateway's."""

    prices: _Path | None = None
    """A TOML file of negotiated rates, private models, tool prices and exchange rates."""

    rate_card: _Path | None = None
    """A TOML file of what customers are billed."""

    promotion_reviews: Annotated[int, Bounds(ge=1)] = 100
    """Reviewed findings that a rule needs in a profile before it may be enforced there."""
    promotion_false_alarms: Annotated[float, Bounds(gt=0, le=1)] = 0.05
    """The share of false alarms at which promotion is refused."""

    webhook_url: _Hidden[Annotated[str, Bounds(pattern=r"^https?://[^/\s]+\S*$")] | None] = None
    webhook_secret: _Hidden[str | None] = None
    webhook_rules: _Words = ("alert",)
    """The rules whose findings go to the webhook."""

    exports: _Hidden[str | None] = None
    """Where managed exports are kept: a folder or `s3://bucket/prefix`. By default, in the data folder."""

    clickhouse: _Hidden[Annotated[str, Bounds(pattern=r"^https?://[^/\s]+")] | None] = None
    database: Annotated[str, Bounds(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] = "hushtrace"
    replicated: bool = False
    archive: _Hidden[Annotated[str, Bounds(pattern=r"^(s3://.+|[^:]+)$")] | None] = None
    """Where old runs' events go: a folder, or `s3://bucket/prefix`."""

    kafka: str | None = None
    topic: Annotated[str, Bounds(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "hushtrace.events"
    group: str = "hushtrace"
    kafka_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_username: str | None = None
    kafka_password: _Hidden[str | None] = None
    kafka_ca: _Path | None = None
    kafka_certificate: _Path | None = None
    """A PEM file with the client's certificate and private key."""

    def __init__(self, /, **given: Any) -> None:
        Model.__init__(self, **{"data": user_data_path("hushtrace")} | given)

    def __repr__(self) -> str:
        shown = (f"{n}={value!r}" for n, value in self if "hidden" not in get_args(self.model_fields[n]))
        return f"Settings({', '.join(shown)})"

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
        import tempfile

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
