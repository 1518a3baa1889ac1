"""Keyed pseudonyms and digests. A plain hash of an email or a short argument could be guessed."""

import re
from functools import lru_cache
from hashlib import blake2s

from hushtrace.schemas.settings import ConfigurationError

DEFAULT_TENANT = "default"
DIGEST_FORMAT = "d:[0-9a-f]{6}:[0-9a-f]{16}"
SUBJECT_FORMAT = "s:[0-9a-f]{6}:[0-9a-f]{24}"
TENANT_FORMAT = "t:[0-9a-f]{16}"
_PSEUDONYM = re.compile("[th]:[A-Za-z0-9_-]{1,126}|(?:[a-z0-9-]{1,12}:)?[0-9a-f]{16,64}")
_EXPORTED = re.compile(rf"htk_({TENANT_FORMAT})_([0-9a-f]{{6}})_([0-9a-f]{{64}})_([0-9a-f]{{8}})")


def _mac(key: bytes, purpose: bytes, text: str) -> bytes:
    return blake2s(text.encode(errors="surrogatepass"), key=key, person=purpose).digest()


class TenantKey:
    """One tenant's key. What it makes names the key, and means nothing to another tenant."""

    def __init__(self, tenant_hash: str, key_id: str, secret: bytes) -> None:
        self.tenant_hash, self.key_id, self._secret = tenant_hash, key_id, secret
        self._digest = blake2s(key=secret, person=b"digest", digest_size=8)
        self._prefix = f"d:{key_id}:"

    def digest(self, data: bytes) -> str:
        state = self._digest.copy()
        state.update(data)
        return self._prefix + state.hexdigest()

    def subject(self, subject: str) -> str:
        return f"s:{self.key_id}:{_mac(self._secret, b'subject', subject)[:12].hex()}"

    def name_check(self, name: str) -> str:
        return _mac(self._secret, b"name", name)[:4].hex()

    def export(self, name: str) -> str:
        """A `HUSHTRACE_KEY` that serves this tenant alone."""
        return f"htk_{self.tenant_hash}_{self.key_id}_{self._secret.hex()}_{self.name_check(name)}"


class Keyring:
    """Every tenant's key, derived from the root secret."""

    def __init__(self, secret: str) -> None:
        if _EXPORTED.fullmatch(secret):
            raise ConfigurationError(
                "HUSHTRACE_KEY is one tenant's key; servers and workers need the root key"
            )
        self._root = blake2s(secret.encode()).digest()
        self.key_id = _mac(self._root, b"id", "")[:3].hex()
        # Tenants' pseudonyms and row ids come from the anchor, so that they can outlive a key.
        self._anchor = _mac(self._root, b"anchor", "")
        self._identity = blake2s(key=self._anchor, person=b"identity", digest_size=12)
        self.by_hash = lru_cache(4096)(self._by_hash)

    def tenant(self, name: str | None = None) -> TenantKey:
        return self.by_hash(f"t:{_mac(self._anchor, b'tenant', name or DEFAULT_TENANT)[:8].hex()}")

    def resolve(self, tenant: str | None) -> str:
        """The pseudonym of a tenant given by name or, in any producer's format, by pseudonym."""
        return tenant if tenant and _PSEUDONYM.fullmatch(tenant) else self.tenant(tenant).tenant_hash

    def _by_hash(self, tenant_hash: str) -> TenantKey:
        return TenantKey(tenant_hash, self.key_id, _mac(self._root, b"key", tenant_hash))

    def identity(self, data: bytes) -> str:
        """A stable id for a row, from which its source cannot be guessed."""
        state = self._identity.copy()
        state.update(data)
        return state.hexdigest()


class SingleTenant:
    """The keyring of an agent that was given one tenant's key in place of the root secret."""

    def __init__(self, exported: re.Match[str]) -> None:
        tenant_hash, self.key_id, secret, self._check = exported.groups()
        self._key = TenantKey(tenant_hash, self.key_id, bytes.fromhex(secret))

    def tenant(self, name: str | None = None) -> TenantKey:
        """Raises `LookupError` for another tenant's name."""
        if name and self._key.name_check(name) != self._check:
            raise LookupError("HUSHTRACE_KEY belongs to another tenant")
        return self._key


def agent_keyring(secret: str) -> Keyring | SingleTenant:
    exported = _EXPORTED.fullmatch(secret)
    return SingleTenant(exported) if exported else Keyring(secret)
