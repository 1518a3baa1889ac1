"""A model behind an OpenAI-compatible endpoint."""

import json
import os
import re
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from hushtrace.producers import current_run

if TYPE_CHECKING:
    import urllib3

_TRANSIENT = (408, 429, *range(500, 600))
_THINKING = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class BadJudge(ValueError):
    """A judge cannot be used as declared. The message names the cause."""


class NoScore(Exception):
    """The message is one word that says why, and never holds content."""


class Endpoint(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    url: str = Field(pattern=r"^https?://[^/\s]+\S*$", description="The base, to which the path is added")
    model: str = Field(min_length=1)
    provider: str | None = Field(default=None, description="For the price")
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    parameters: dict[str, JsonValue] = {}
    timeout: float = Field(default=60, gt=0, le=3600)
    retries: int = Field(default=3, ge=0, le=10)

    @field_validator("parameters")
    @classmethod
    def _leave_the_request_alone(cls, given: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if given.keys() & {"model", "messages", "stream", "n"}:
            raise ValueError("model, messages, stream and n cannot be set here")
        return given

    def headers(self) -> dict[str, str]:
        """Raises `BadJudge` if the key's variable is not set."""
        if not self.api_key_env:
            return {}
        key = os.environ.get(self.api_key_env, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise BadJudge(f"Set {self.api_key_env} to the API key of the judge's endpoint")
        return {"Authorization": f"Bearer {key}"}

    def ask(self, instructions: str, evidence: str) -> Any:
        """The label in the reply. The call is recorded in the current run, whatever the reply says."""
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": evidence}]
        run = current_run()
        with run.model(self.model, provider=self.provider) if run else nullcontext() as call:
            try:
                reply = self._post({"model": self.model, "messages": messages, **self.parameters})
            except NoScore as fault:
                if call:
                    call.fail(str(fault))
                raise
            if call:
                call.record(reply)
        return _label(reply)

    @cached_property
    def _pool(self) -> "urllib3.PoolManager":
        import urllib3

        # A request that timed out may have been charged, so it is not sent again unseen.
        retry = urllib3.Retry(
            self.retries,
            read=False,
            allowed_methods=None,
            status_forcelist=_TRANSIENT,
            backoff_factor=0.5,
            backoff_max=30,
            retry_after_max=60,
            raise_on_status=False,
        )
        return urllib3.PoolManager(timeout=self.timeout, retries=retry, maxsize=64)

    def _post(self, body: dict[str, Any]) -> Any:
        from urllib3.exceptions import HTTPError, ReadTimeoutError

        base, mark, query = self.url.partition("?")
        url = f"{base.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"
        try:
            reply = self._pool.request("POST", url, json=body, headers=self.headers(), redirect=False)
        except HTTPError as error:
            raise NoScore("timeout" if isinstance(error, ReadTimeoutError) else "unreachable") from None
        if reply.status != 200:
            raise NoScore(f"http_{reply.status}")
        try:
            return reply.json()
        except (ValueError, RecursionError):
            raise NoScore("unparseable") from None


def _label(reply: Any) -> Any:
    """The reply is `{"label": …}` or one bare word. A label is never fished out of prose."""
    try:
        choice = reply["choices"][0]
        if choice.get("finish_reason") == "length":
            raise NoScore("cut_short")
        text = _THINKING.sub("", choice["message"]["content"]).strip()
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1].strip()
        if len(text.split()) == 1 and text[0] != "{":
            return text
        # A reply that gives two labels has given none.
        [label] = (value for key, value in json.loads(text, object_pairs_hook=tuple) if key == "label")
        return label
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise NoScore("unparseable") from None
