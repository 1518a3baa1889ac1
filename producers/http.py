"""Delivery to the gateway over HTTP, and telling the server what tenants are called."""

import codecs
import time
from collections import deque
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from hushtrace.producers.origins import refusal_notices
from hushtrace.producers.sender import Transport, Unavailable, Warnings
from hushtrace.schemas import records
from hushtrace.schemas.settings import ConfigurationError, Settings

_SEND_SECONDS, _NAME_SECONDS = 30, 3
_LONGEST_RETRY_AFTER = 60
_MAX_REPLY_BYTES = 4 << 20

# Sockets load this codec at their first use. A child forked just then would lack it, and never connect.
codecs.lookup("idna")


class Reply(NamedTuple):
    status: int
    body: dict[str, Any]


class Client:
    """One kept-alive connection. It follows no redirect, so the token goes to this server alone."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        try:
            url = urlsplit(settings.url)
            kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
            self._connection = kind(url.hostname or "", url.port or kind.default_port, timeout=timeout)
        except (ValueError, HTTPException):
            raise ConfigurationError("HUSHTRACE_URL: not a valid address") from None
        self._base = url.path.rstrip("/")
        self._headers = {"Authorization": f"Bearer {settings.secret('token')}"}
        self.address = f"{self._connection.host}:{self._connection.port}"

    def post(self, path: str, body: bytes, headers: dict[str, str]) -> Reply:
        return self.request("POST", path, body, headers)

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Reply:
        """Raises `Unavailable` for whatever is worth another try."""
        reused = self._connection.sock is not None
        try:
            self._connection.request(method, self._base + path, body, self._headers | (headers or {}))
            response = self._connection.getresponse()
            content = response.read(_MAX_REPLY_BYTES)
        except (OSError, HTTPException) as error:
            self.close()
            if reused and isinstance(error, ConnectionError):  # The server closed an idle connection.
                return self.request(method, path, body, headers)
            raise Unavailable(f"{type(error).__name__} from {self.address} (HUSHTRACE_URL)") from None
        if response.status in (408, 429) or response.status >= 500:
            pause = _seconds(response.getheader("Retry-After", ""))
            raise Unavailable(f"HTTP {response.status} from {self.address}", pause)
        with suppress(ValueError):
            if isinstance(reply := orjson.loads(content), dict):
                return Reply(response.status, reply)
        return Reply(response.status, {})

    def close(self) -> None:
        self._connection.close()


def _seconds(retry_after: str) -> float:
    try:
        given = retry_after.strip()
        seconds = int(given) if given.isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


class HttpTransport:
    def __init__(self, settings: Settings, warnings: Warnings) -> None:
        self._client, self._warnings = Client(settings, _SEND_SECONDS), warnings

    def send(self, record: bytes) -> int:
        refused, places = self._post(record)
        if refused and (notices := refusal_notices(records.unpack(record).split(b"\n"), refused, places)):
            self._post(records.pack(notices))
        return refused

    def _post(self, record: bytes) -> tuple[int, list[int]]:
        """How many lines were refused for good, and the places of those that the server named."""
        headers = {"Content-Type": "application/x-ndjson", "Content-Encoding": "zstd"}
        status, reply = self._client.post("/v1/events", record, headers)
        server = f"the server at {self._client.address}"
        if status not in (401, 403) and "accepted" in reply and isinstance(reply.get("rejected"), int):
            errors = reply.get("errors", [])
            for error in errors[:10]:
                self._warnings.once(f"{server} refused an event: {error.get('field')}: {error.get('reason')}")
            return reply["rejected"], [error["line"] - 1 for error in errors if "line" in error]
        if status in (400, 413, 422):  # The fault is in this record, so waiting would hold up the rest.
            lines = records.unpack(record).split(b"\n")
            if status == 413 and (half := len(lines) // 2):  # A proxy may allow less than the gateway does.
                first, second = (self._post(records.pack(part)) for part in (lines[:half], lines[half:]))
                return first[0] + second[0], first[1] + [half + place for place in second[1]]
            self._warnings.once(f"events are being lost, as {server} refused a whole request (HTTP {status})")
            return len(lines), list(range(len(lines)))
        if status in (401, 403):
            advice = "set HUSHTRACE_TOKEN to a valid token that may ingest for this tenant"
        else:
            advice = "check that HUSHTRACE_URL names a Hushtrace server"
        self._warnings.once(f"events are waiting, as {server} takes none (HTTP {status}): {advice}")
        raise Unavailable(f"HTTP {status} from {self._client.address}")

    def close(self) -> None:
        self._client.close()


class NamingTenants:
    """A transport that, after a delivery, tells the server the names of new tenants. Best effort."""

    def __init__(
        self, transport: Transport, settings: Settings, names: deque[dict[str, str]], warnings: Warnings
    ) -> None:
        self._transport, self._names, self._warnings = transport, names, warnings
        self._client = Client(settings, _NAME_SECONDS)
        self._next_try = 0.0

    def send(self, record: bytes) -> int:
        refused = self._transport.send(record)
        began = time.monotonic()
        try:
            while self._names and self._next_try <= time.monotonic() < began + _NAME_SECONDS:
                self._tell(self._names[0])
                self._names.popleft()
        except Unavailable:
            self._next_try = time.monotonic() + _LONGEST_RETRY_AFTER
        return refused

    def _tell(self, name: dict[str, str]) -> None:
        reply = self._client.post("/api/v1/tenants", orjson.dumps(name), {"Content-Type": "application/json"})
        if reply.status == 409:
            self._warnings.once(
                "this HUSHTRACE_KEY is not the server's, so it cannot find these tenants or subjects by name"
            )

    def close(self) -> None:
        self._client.close()
        self._transport.close()
