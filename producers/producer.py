"""The SDK's entry point."""

import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self, Unpack

from hushtrace.privacy.keys import DEFAULT_TENANT, Keyring, TenantKey, agent_keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.producers.buffer import Buffer, Stats
from hushtrace.producers.http import HttpTransport, NamingTenants
from hushtrace.producers.runs import Run, RunOptions
from hushtrace.producers.sender import Transport, Warnings
from hushtrace.producers.values import Values
from hushtrace.schemas.settings import ConfigurationError, Settings

DEFAULT_BUFFER_BYTES = 32 << 20
MIN_BUFFER_BYTES = 64 << 10
_REMEMBERED_TENANTS = 4096


class Producer:
    """Records runs and delivers them in the background. Make one for the whole process.

    Keywords are the fields of `Settings`; what is not given comes from `HUSHTRACE_*` variables.
    Construction raises `ConfigurationError` for a wrong or missing setting. Recording never raises or waits.
    `transport` makes a transport to use in place of Kafka or HTTP.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        buffer_bytes: int = DEFAULT_BUFFER_BYTES,
        transport: Callable[[], Transport] | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(buffer_bytes, int) or buffer_bytes < MIN_BUFFER_BYTES:
            raise ConfigurationError(f"buffer_bytes must be a whole number, at least {MIN_BUFFER_BYTES:,}")
        if settings is None or keywords:
            settings = Settings.load(**(dict(settings or {}) | keywords))
        self._keyring = agent_keyring(settings.secret("key"))
        self._values = Values(Redactor(settings))
        self._tenants: dict[str, tuple[TenantKey, bool]] = {}
        self._new_names: deque[dict[str, str]] = deque(maxlen=_REMEMBERED_TENANTS)
        warnings = Warnings()
        connect = transport or partial(_connect, settings, self._new_names, warnings)
        self._buffer = Buffer(connect, buffer_bytes, warnings)
        weakref.finalize(self, self._buffer.release).atexit = False

    def run(self, name: str, **options: Unpack[RunOptions]) -> Run:
        """A run, for `with`, `async with` or as a decorator. Inside another run, it is a sub-agent."""
        self._values.invalid += len(options.keys() - RunOptions.__optional_keys__)
        return Run(self, name, options)

    def flush(self, timeout: float = 5) -> bool:
        """Wait for delivery. False on timeout, or if any event was lost since the previous flush."""
        return self._buffer.flush(timeout)

    def close(self, timeout: float = 5) -> bool:
        """Flush, then stop. Later events are counted as dropped."""
        return self._buffer.close(timeout)

    def stats(self) -> Stats:
        return self._buffer.stats(self._values.invalid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _tenant_key(self, tenant: object) -> tuple[TenantKey, bool]:
        """The tenant's key, and whether this producer may record for it."""
        try:
            name = "" if tenant is None else str(tenant)
            return self._tenants.get(name) or self._meet(name)
        except Exception:
            self._buffer.warn("runs are dropped, as their tenant is not one that HUSHTRACE_KEY serves")
            return self._keyring.tenant(), False

    def _meet(self, name: str) -> tuple[TenantKey, bool]:
        key = self._keyring.tenant(name)
        shown = name or (DEFAULT_TENANT if isinstance(self._keyring, Keyring) else None)
        if shown and self._values.clean("name", shown, key) == shown:
            self._new_names.append({"name": shown, "tenant_hash": key.tenant_hash})
        if len(self._tenants) >= _REMEMBERED_TENANTS:
            self._tenants.clear()
        return self._tenants.setdefault(name, (key, True))


def _connect(settings: Settings, names: deque[dict[str, str]], warnings: Warnings) -> Transport:
    transport: Transport
    if settings.kafka:
        # Importing aiokafka takes as long as all the rest.
        from hushtrace.producers.kafka import KafkaTransport

        transport = KafkaTransport(settings)
    else:
        transport = HttpTransport(settings, warnings)
    return NamingTenants(transport, settings, names, warnings) if settings.token else transport
