"""What a producer and an outbox share: keys, redaction, and the making of runs."""

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Unpack

from hushtrace.privacy.keys import DEFAULT_TENANT, Keyring, TenantKey, agent_keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.producers.budget import Budget
from hushtrace.producers.guard import Rulebook
from hushtrace.producers.options import RunOptions
from hushtrace.producers.runs import Run
from hushtrace.producers.values import Values
from hushtrace.schemas.settings import ConfigurationError, Settings

if TYPE_CHECKING:
    from hushtrace.producers.capturing import Captured
    from hushtrace.producers.playing import Player

TEST_KEY = "a key for tests, which protects nothing"
DEFAULT_BUFFER_BYTES = 32 << 20
MIN_BUFFER_BYTES = 64 << 10
REMEMBERED_TENANTS = 4096


class Holder(Protocol):
    """Where events wait."""

    span_ids: Iterator[int]

    def warn(self, message: str) -> None: ...


class Recorder:
    _buffer: Holder
    _captured: ClassVar["Captured | None"] = None
    _player: "Player | None" = None

    def __init__(
        self,
        settings: Settings | None,
        buffer_bytes: int,
        keywords: dict[str, Any],
        budget: Budget | None = None,
        enforce: Collection[str] = (),
    ) -> None:
        if not isinstance(buffer_bytes, int) or buffer_bytes < MIN_BUFFER_BYTES:
            raise ConfigurationError(f"buffer_bytes must be a whole number, at least {MIN_BUFFER_BYTES:,}")
        if settings is None or keywords:
            settings = Settings.load(**(dict(settings or {}) | keywords))
        self._keyless = self._captured is not None and not settings.key
        if self._keyless:
            settings = settings.model_copy(update={"key": TEST_KEY})
        self._settings = settings
        self._keyring = agent_keyring(settings.secret("key"))
        self._values = Values(Redactor(settings))
        self._rules = Rulebook(settings, budget, enforce)
        self._tenants: dict[str, tuple[TenantKey, bool]] = {}

    def run(self, name: str, **options: Unpack[RunOptions]) -> Run:
        """A run, for `with`, `async with` or as a decorator. Inside another run, it is a sub-agent."""
        if unknown := options.keys() - RunOptions.__optional_keys__:
            self._acting()._values.invalid += len(unknown)
        return Run(self, name, options)

    def _acting(self) -> "Recorder":
        """What records for this recorder now: itself, or within `capture` a stand-in."""
        return self if self._captured is None else self._captured._stand_in(self)

    def _intake(self, parent: Run | None, allowed: bool) -> Callable[..., None]:
        """What takes a new run's events, with the arguments of `Buffer.put`."""
        raise NotImplementedError

    def _tenant_key(self, tenant: object) -> tuple[TenantKey, bool]:
        """The tenant's key, and whether this recorder may record for it."""
        try:
            name = "" if tenant is None else str(tenant)
            return self._tenants.get(name) or self._meet(name)
        except Exception:
            self._buffer.warn("runs are dropped, as their tenant is not one that HUSHTRACE_KEY serves")
            return self._keyring.tenant(), False

    def _meet(self, name: str) -> tuple[TenantKey, bool]:
        key = self._keyring.tenant(name)
        if len(self._tenants) >= REMEMBERED_TENANTS:
            self._tenants.clear()
        return self._tenants.setdefault(name, (key, True))

    def _shown(self, tenant: object, key: TenantKey) -> str | None:
        """The tenant's name, if the server may be told it."""
        name = "" if tenant is None else str(tenant)
        shown = name or (DEFAULT_TENANT if isinstance(self._keyring, Keyring) else None)
        return shown if self._values.clean("name", shown, key) == shown else None
