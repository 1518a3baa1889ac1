"""Tokens and tenants' names, kept in memory so that a request needs no read from the store."""

import asyncio
import hashlib
import logging
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.control import Control
from hushtrace.sinks.store import StoreUnavailable

log = logging.getLogger(__name__)

Role = Literal["ingest", "viewer", "reviewer", "content", "admin"]
SYNC_SECONDS = 1.0
PATIENCE_SECONDS = 3.0
_SECRET = re.compile("ht_[0-9a-f]{64}")


class Tenant(NamedTuple):
    hash: str
    name: str | None
    """None for a tenant that was given by its pseudonym."""


class Token(BaseModel):
    """What a token allows. Its secret is kept nowhere."""

    model_config = ConfigDict(frozen=True)

    id: str
    role: Role
    name: str | None = None
    tenant: str | None = None
    tenant_hash: str | None = None
    created_at: datetime | None = None
    expires_at: datetime | None = None

    @property
    def blind(self) -> bool:
        """A reviewer sees no judge's score, even after giving a label, since it can replace that label."""
        return self.role == "reviewer"


def _digest(secret: str) -> str:
    # An issued token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class Directory:
    """Tokens and revocations are only ever added, so no race or skewed clock can revive a token."""

    def __init__(self, control: Control, keyring: Keyring, settings: Settings) -> None:
        self._control, self._keyring = control, keyring
        self._redactor = Redactor(settings)
        self._shared = settings.clickhouse is not None
        self._root = {_digest(settings.secret("token")): Token(id="root", role="admin")}
        self._tokens: dict[str, Token] = {}
        self._revoked: set[str] = set()
        self._read_at = 0.0
        self._named = set(control.read("tenant")["tenant"])
        self._unsaved: dict[str, dict[str, str]] = {}
        # A store that hangs then holds one thread, and none of those that admit events.
        self._thread = ThreadPoolExecutor(1, "directory")
        self._read_tokens()

    def tenant(self, given: str) -> Tenant:
        """The tenant with this name or pseudonym."""
        key = self._keyring.tenant(given)
        if self._keyring.resolve(given) == given == self._redactor.clean("tenant_hash", given, key):
            return Tenant(given, None)
        return Tenant(key.tenant_hash, given)

    def scrubbed(self, name: str) -> str:
        """A name as it may be stored or shown."""
        return str(self._redactor.clean("name", name, self._keyring.tenant()) or "")

    def label(self, tenant: Tenant) -> str:
        """A tenant's name, or its pseudonym if the name holds personal data or a credential."""
        return tenant.name if tenant.name and self.scrubbed(tenant.name) == tenant.name else tenant.hash

    async def learn(self, tenant: Tenant) -> None:
        """Remember a tenant's name: now if the store answers, else when it is back."""
        if tenant.name and tenant.hash not in self._named:
            self._named.add(tenant.hash)
            if self.label(tenant) != tenant.name:
                return
            self._unsaved[tenant.hash] = {"name": tenant.name}
            with suppress(StoreUnavailable, TimeoutError):
                saving = asyncio.wrap_future(self._thread.submit(self._save_names))
                await asyncio.wait_for(saving, PATIENCE_SECONDS)

    async def authenticate(self, secret: str) -> Token | None:
        """The live token with this secret. Raises `StoreUnavailable` if only the store could tell."""
        digest = _digest(secret)
        if digest in self._root:
            return self._root[digest]
        if digest not in self._tokens and self._shared and _SECRET.fullmatch(secret):
            await self._next_read()
        return self._live(self._tokens.get(digest))

    def by_id(self, id: str) -> Token | None:
        known = (*self._root.values(), *self._tokens.values())
        return self._live(next((token for token in known if token.id == id), None))

    def _live(self, token: Token | None) -> Token | None:
        if token is None or token.id in self._revoked:
            return None
        return None if token.expires_at and token.expires_at <= datetime.now(UTC) else token

    def tokens(self, tenant_hash: str | None) -> list[Token]:
        """The issued tokens that are not revoked, oldest first: one tenant's, or with None all."""
        self._read_tokens()
        live = (token for token in list(self._tokens.values()) if token.id not in self._revoked)
        chosen = (token for token in live if tenant_hash in (None, token.tenant_hash))
        return sorted(chosen, key=lambda token: str(token.created_at))

    def issue(self, token: Token) -> str:
        """Store a token and return its new secret."""
        secret = f"ht_{secrets.token_hex(32)}"
        self._control.put("token", {_digest(secret): token.model_dump(mode="json")})
        self._tokens[_digest(secret)] = token
        return secret

    def revoke(self, token: Token) -> None:
        self._control.put("revocation", {token.id: {}})
        self._revoked.add(token.id)

    async def follow(self) -> None:
        """Keep up with other servers until cancelled. Through an outage, what is known stays in force."""
        failing = False
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            try:
                await asyncio.wrap_future(self._thread.submit(self._sync))
                failing = False
            except StoreUnavailable as error:
                if not failing:
                    log.warning("Tokens are checked against the last list read: %s", error)
                failing = True

    def _sync(self) -> None:
        if self._shared:
            self._read_tokens()
        self._save_names()

    async def _next_read(self) -> None:
        """Another server may just have issued the token. Only waiting keeps strangers off the store."""
        asked_at = time.monotonic()
        while self._read_at < asked_at:
            if time.monotonic() > asked_at + PATIENCE_SECONDS:
                raise StoreUnavailable("This token cannot be checked until the store answers")
            await asyncio.sleep(0.05)

    def _read_tokens(self) -> None:
        started = time.monotonic()
        rows = self._control.read("token", "revocation")
        self._revoked.update(rows["revocation"])
        self._tokens.update(
            {key: Token(**row) for key, row in rows["token"].items() if key not in self._tokens}
        )
        self._read_at = started

    def _save_names(self) -> None:
        names = self._unsaved.copy()
        self._control.put("tenant", names)
        for tenant_hash in names:
            del self._unsaved[tenant_hash]
