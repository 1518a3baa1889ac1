"""Admission: bytes from anywhere become a batch of valid, redacted events. Nothing here does I/O."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa

from hushtrace.privacy.keys import TENANT_FORMAT, Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors.batch import Batch, Refusal
from hushtrace.processors.redaction import redact
from hushtrace.schemas import records
from hushtrace.schemas.catalog import MODELS
from hushtrace.schemas.events import SCHEMA_VERSION
from hushtrace.schemas.parsing import Refused, parse
from hushtrace.sinks.columns import MONEY_STEP, TIME

_ENDINGS = frozenset(kind for kind, model in MODELS.items() if "status" in model.__annotations__)


class Intake:
    """Safe to call from several threads."""

    def __init__(self, keyring: Keyring, redactor: Redactor) -> None:
        self._keyring, self._redactor = keyring, redactor
        self._tenant = lru_cache(4096)(self._resolve_tenant)

    def lines(self, body: bytes, source: str, tenant_hash: str | None = None) -> Batch:
        """Admit one request. With `tenant_hash`, its events can belong to no other tenant."""
        return self._admit([(source, body, datetime.now(UTC))], tenant_hash)

    def records(self, given: Iterable[tuple[str, bytes, datetime]]) -> Batch:
        """Admit Kafka records, each as its source, value and time."""
        return self._admit(given, None)

    def _admit(self, given: Iterable[tuple[str, bytes, datetime]], tenant_hash: str | None) -> Batch:
        events: list[dict[str, Any]] = []
        refusals: list[Refusal] = []
        receipts: list[int] = []
        for source, record, received in given:
            received = min(received, datetime.now(UTC))
            try:
                lines = records.unpack(record).splitlines()
            except Refused as refused:
                refusals.append(Refusal(received, source, 0, refused.field, refused.reason))
                continue
            for number, line in enumerate(lines, 1):
                try:
                    if line and not line.isspace():
                        events.append(self._complete(parse(line), received, tenant_hash))
                except Refused as refused:
                    refusals.append(Refusal(received, source, number, refused.field, refused.reason))
            receipts += [round(received.timestamp() * 1e6)] * (len(events) - len(receipts))
        if not events:
            return Batch(refusals=refusals)
        table = redact(events, self._redactor, self._keyring)
        return Batch(events, table.append_column("received_at", pa.array(receipts, TIME)), refusals)

    def _complete(self, event: dict[str, Any], received: datetime, tenant_hash: str | None) -> dict[str, Any]:
        """Fill in what the contract lets a producer leave out."""
        get = event.get
        event["tenant_hash"] = self._tenant(get("tenant_hash"), tenant_hash)
        if not get("event_id"):
            event["event_id"] = self._keyring.identity(records.dumps(event))
        if not get("time"):
            event["time"] = received
        if not get("schema_version"):
            event["schema_version"] = SCHEMA_VERSION
        if event["event"] in _ENDINGS and not get("status"):
            event["status"] = "error" if get("error_code") else "ok"
        if usage := get("usage"):
            for name in ("reported_cost_usd", "estimated_cost_usd"):
                if usage.get(name) is not None:
                    usage[name] = usage[name].quantize(MONEY_STEP)
        return event

    def _resolve_tenant(self, given: str | None, enforced: str | None) -> str:
        named = self._keyring.resolve(given)
        if enforced is None:
            return named
        if (
            given
            and re.fullmatch(TENANT_FORMAT, given)
            and given not in (enforced, self._keyring.resolve(None))
        ):
            raise Refused("names another tenant than the token or X-Hushtrace-Tenant does", "tenant_hash")
        return enforced
