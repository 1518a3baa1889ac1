"""Seal fixtures to the vault's public key, and send them to the gateway."""

from base64 import b64encode
from typing import Any

import orjson

from hushtrace.privacy.sealing import Binding, seal
from hushtrace.producers.http import Client
from hushtrace.producers.reasoning import without_reasoning
from hushtrace.producers.sender import Unavailable, Warnings
from hushtrace.schemas import records
from hushtrace.schemas.fixtures import Terms
from hushtrace.schemas.settings import Settings

_SEND_SECONDS = 60


class SealingTransport:
    """It asks for the terms before each upload, so a server's change of level or key counts at once."""

    def __init__(self, settings: Settings, warnings: Warnings) -> None:
        self._settings, self._warnings = settings, warnings
        self._client = Client(settings, _SEND_SECONDS)

    def send(self, record: bytes) -> int:
        # The buffer's notices of drops are passed over: an event's pointer already shows what is missing.
        lines = [line for line in map(orjson.loads, records.unpack(record).split(b"\n")) if "part" in line]
        if not lines:
            return 0
        if (answer := self._ask("GET", "/v1/fixtures/terms")) is None:
            return len(lines)
        terms = Terms(**answer)
        if terms.public_key is None:
            self._lose("its HUSHTRACE_CAPTURE is not `fixture`")
        elif self._settings.vault_public_key not in (None, terms.public_key):
            self._lose("its vault's key is not HUSHTRACE_VAULT_PUBLIC_KEY")
        elif receipt := self._ask("POST", "/v1/fixtures", b"\n".join(self._sealed(n, terms) for n in lines)):
            for error in receipt["errors"][:10]:
                self._lose(f"{error['field']}: {error['reason']}")
            return int(receipt["rejected"])
        return len(lines)

    def _sealed(self, line: dict[str, Any], terms: Terms) -> bytes:
        part = line.pop("part")
        if self._settings.capture_reasoning and not terms.reasoning:
            part = without_reasoning(part)
        line["tenant_hash"] = terms.tenants.get(line["tenant_hash"], line["tenant_hash"])
        binding = Binding(line["tenant_hash"], line["run_id"], line["fixture"])
        sealed = seal(orjson.dumps(part), terms.public_key or "", binding)
        return orjson.dumps(line | {"sealed": b64encode(sealed).decode()})

    def _ask(self, method: str, path: str, body: bytes | None = None) -> dict[str, Any] | None:
        """None if asking again would not help."""
        status, answer = self._client.request(method, path, body, {"Content-Type": "application/x-ndjson"})
        if status in (401, 403):
            self._warnings.once("fixtures are waiting: set HUSHTRACE_TOKEN to a valid token that may ingest")
            raise Unavailable(f"HTTP {status} from {self._client.address}")
        if status != 200:
            self._lose(f"HTTP {status}")
        return answer if status == 200 else None

    def _lose(self, reason: str) -> None:
        self._warnings.once(f"the server at {self._client.address} does not take fixtures ({reason})")

    def close(self) -> None:
        self._client.close()
