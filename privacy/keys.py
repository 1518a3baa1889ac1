"""Keyed pseudonyms and digests. A plain hash of an email or a short argument could be guessed.

The first key is the anchor, and every later key carries it. What tells one row from another (tenants'
pseudonyms, derived ids, stand-ins for ids) comes from the anchor, so rotation cannot change it.
Subjects' pseudonyms and digests of content come from the current key.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2s
from typing import Self

from hushtrace.schemas.settings import ConfigurationError, Settings

DEFAULT_TENANT = "default"
DIGEST_FORMAT = "d:[0-9a-f]{6}:[0-9a-f]{16}"
SUBJECT_FORMAT = "s:[0-9a-f]{6}:[0-9a-f]{24}"
TENANT_FORMAT = "t:[0-9a-f]{16}"
_PSEUDONYM = re.compile("[th]:[A-Za-z0-9_-]{1,126}|(?:[a-z0-9-]{1,12}:)?[0-9a-f]{16,64}")
_SUBJECT = re.compile(SUBJECT_FORMAT)
_KEY = "([0-9a-f]{6})_([0-9a-f]{64})"
_EXPORTED = re.compile(rf"htk_({TENANT_FORMAT})_{_KEY}_([0-9a-f]{{8}})(?:_{_KEY})?")
_ROTATED = re.compile("htr_([0-9a-f]{6})_([0-9a-f]{64})_([0-9a-f]{64})")
_ROUNDS = range(10)


def _mac(key: bytes, purpose: bytes, text: str) -> bytes:
    return blake2s(text.encode(errors="surrogatepass"), key=key, person=purpose).digest()


class TenantKey:
    """One tenant's key. What it makes names the key, and means nothing to another tenant."""

    def __init__(self, tenant_hash: str, key_id: str, secret: bytes, first: "TenantKey | None" = None):
        self.tenant_hash, self.key_id, self._secret = tenant_hash, key_id, secret
        self.first = first or self
        """The tenant's key before any rotation. It makes whatever must not change."""
        self._digest = blake2s(key=secret, person=b"digest", digest_size=8)
        self._prefix = f"d:{key_id}:"

    def digest(self, data: bytes) -> str:
        state = self._digest.copy()
        state.update(data)
        return self._prefix + state.hexdigest()

    def subject(self, subject: str) -> str:
        return self.wrap(_mac(self.first._secret, b"subject", subject)[:12])

    def wrap(self, core: bytes) -> str:
        """A later key enciphers the first key's pseudonym, so its holder can tell that the two are one."""
        return f"s:{self.key_id}:{self._feistel(core, _ROUNDS).hex()}"

    def unwrap(self, pseudonym: str) -> bytes:
        return self._feistel(bytes.fromhex(pseudonym[-24:]), reversed(_ROUNDS))

    def _feistel(self, block: bytes, rounds: Iterable[int]) -> bytes:
        if self.first is self:
            return block
        left, right = int.from_bytes(block[:6]), int.from_bytes(block[6:])
        for number in rounds:
            left, right = right, left ^ int.from_bytes(_mac(self._secret, b"wrap", f"{number} {right}")[:6])
        return right.to_bytes(6) + left.to_bytes(6)

    def name_check(self, name: str) -> str:
        return _mac(self._secret, b"name", name)[:4].hex()

    def export(self, name: str) -> str:
        """A `HUSHTRACE_KEY` that serves this tenant alone."""
        anchor = "" if self.first is self else f"_{self.first.key_id}_{self.first._secret.hex()}"
        return f"htk_{self.tenant_hash}_{self.key_id}_{self._secret.hex()}_{self.name_check(name)}{anchor}"


def _id(root: bytes) -> str:
    return _mac(root, b"id", "")[:3].hex()


def _rotated(secret: str, anchor: bytes) -> tuple[str, bytes]:
    """The id and root of a later key. Both depend on its anchor, so a slip anywhere in it shows."""
    root = _mac(anchor, b"rotated", secret)
    return _id(root), root


def _roots(secret: str) -> tuple[bytes, bytes]:
    """A key's own root, and the anchor."""
    if _EXPORTED.fullmatch(secret):
        raise ConfigurationError("HUSHTRACE_KEY is one tenant's key; servers and workers need the root key")
    if not secret.startswith("htr_"):
        return (root := blake2s(secret.encode()).digest()), root
    if parts := _ROTATED.fullmatch(secret):
        key_id, root = _rotated(parts[2], anchor := bytes.fromhex(parts[3]))
        if key_id == parts[1]:
            return root, anchor
    raise ConfigurationError("A key that starts with htr_ is cut short or mistyped; copy it again")


def _tenant_key(tenant_hash: str, root: bytes, anchor: bytes) -> TenantKey:
    first = None if root == anchor else _tenant_key(tenant_hash, anchor, anchor)
    return TenantKey(tenant_hash, _id(root), _mac(root, b"key", tenant_hash), first)


def _naming(anchor: bytes) -> bytes:
    return _mac(anchor, b"anchor", "")


def _tenant_hash(naming: bytes, name: str | None) -> str:
    return f"t:{_mac(naming, b'tenant', name or DEFAULT_TENANT)[:8].hex()}"


def id_of(secret: str) -> str:
    return _id(_roots(secret)[0])


class Keyring:
    """Every tenant's key, derived from the current root secret and from the older ones still held."""

    def __init__(self, secret: str, old: Iterable[str] = ()) -> None:
        self._anchor = _roots(secret)[1]
        self.first_id = _id(self._anchor)
        self._naming = _naming(self._anchor)
        self._identity = blake2s(key=self._naming, person=b"identity", digest_size=12)
        self._pinned: dict[int, str] = {}
        self.hold(secret, old)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        return cls(settings.secret("key"), settings.old_keys)

    def hold(self, secret: str, old: Iterable[str]) -> None:
        """Make pseudonyms with `secret`, which has this keyring's anchor, and look them up with all.

        An old key may have another anchor, as when an agent ran with a key of its own.
        """
        given = [*map(_roots, (secret, *old))]
        roots = {_id(root): (root, anchor) for root, anchor in given}
        roots |= {_id(anchor): (anchor, anchor) for _, anchor in given}

        @lru_cache(4096)
        def every(tenant_hash: str) -> tuple[TenantKey, ...]:
            return tuple(_tenant_key(tenant_hash, *pair) for pair in roots.values())

        self._every = every
        self._defaults = list(dict.fromkeys(_tenant_hash(_naming(anchor), None) for _, anchor in given))
        self.key_ids = tuple(roots)
        """The current key's first. The anchor's is always among them."""
        self.key_id = self.key_ids[0]

    def new_secret(self, taken: Iterable[str] = ()) -> str:
        """A root secret to rotate to, whose id is neither held nor `taken`."""
        used = {*self.key_ids, *taken}
        while True:
            key_id, _ = _rotated(secret := secrets.token_hex(32), self._anchor)
            if key_id not in used:
                return f"htr_{key_id}_{secret}_{self._anchor.hex()}"

    def by_hash(self, tenant_hash: str) -> TenantKey:
        return self._every(tenant_hash)[0]

    def pin(self, key_ids: Mapping[tuple[str, str], str]) -> None:
        """Say which key each of these runs began with, by tenant and run id. The ids are not kept."""
        self._pinned = {hash(run): key_id for run, key_id in key_ids.items()}

    @property
    def has_pins(self) -> bool:
        return bool(self._pinned)

    def for_run(self, tenant_hash: str, run_id: str) -> TenantKey:
        """The key that a run began with, if it is pinned and still held; else the current one."""
        keys = self._every(tenant_hash)
        if pinned := self._pinned.get(hash((tenant_hash, run_id))):
            return next((key for key in keys if key.key_id == pinned), keys[0])
        return keys[0]

    def tenant(self, name: str | None = None) -> TenantKey:
        return self.by_hash(_tenant_hash(self._naming, name))

    def resolve(self, tenant: str | None) -> str:
        """The pseudonym of a tenant given by name or, in any producer's format, by pseudonym."""
        return tenant if tenant and _PSEUDONYM.fullmatch(tenant) else _tenant_hash(self._naming, tenant)

    def _families(self, tenant_hash: str) -> list[tuple[TenantKey, ...]]:
        """An agent that names no tenant uses the default tenant's key, whichever tenant its token has."""
        return [self._every(tenant) for tenant in dict.fromkeys((tenant_hash, *self._defaults))]

    def keys(self, tenant_hash: str) -> list[TenantKey]:
        """Every key held that may have made a pseudonym or digest in this tenant's rows."""
        return [key for family in self._families(tenant_hash) for key in family]

    def subjects(self, tenant_hash: str, raw_id: str) -> list[str]:
        """The pseudonyms that a user's id may have in this tenant, under every key held."""
        return [key.subject(raw_id) for key in self.keys(tenant_hash)]

    def aliases(self, tenant_hash: str, pseudonym: str) -> list[str]:
        """A pseudonym, then those that the same user may have under the other keys held."""
        found = [pseudonym]
        if len(self.key_ids) > 1 and _SUBJECT.fullmatch(pseudonym):
            for family in self._families(tenant_hash):
                for maker in (key for key in family if key.key_id == pseudonym[2:8]):
                    core = maker.unwrap(pseudonym)
                    found += [key.wrap(core) for key in family if key.first.key_id == maker.first.key_id]
        return list(dict.fromkeys(found))

    def identity(self, data: bytes) -> str:
        """A stable id for a row, from which its source cannot be guessed."""
        state = self._identity.copy()
        state.update(data)
        return state.hexdigest()


class SingleTenant:
    """The keyring of an agent that was given one tenant's key in place of the root secret."""

    def __init__(self, exported: re.Match[str]) -> None:
        tenant_hash, self.key_id, secret, self._check, first_id, anchor = exported.groups()
        first = TenantKey(tenant_hash, first_id, bytes.fromhex(anchor)) if anchor else None
        self._key = TenantKey(tenant_hash, self.key_id, bytes.fromhex(secret), first)

    def tenant(self, name: str | None = None) -> TenantKey:
        """Raises `LookupError` for another tenant's name."""
        if name and self._key.name_check(name) != self._check:
            raise LookupError("HUSHTRACE_KEY belongs to another tenant")
        return self._key


def agent_keyring(secret: str) -> Keyring | SingleTenant:
    exported = _EXPORTED.fullmatch(secret)
    return SingleTenant(exported) if exported else Keyring(secret)
