"""Seal with a public key, so that whoever writes to the vault cannot read it. This is HPKE (RFC 9180)."""

from functools import cache
from hashlib import blake2s
from importlib import import_module
from typing import Any, NamedTuple

import orjson
import zstandard

from hushtrace.schemas.settings import ConfigurationError

MAX_BYTES = 4 << 20
"""The most that the values of one event may take as JSON."""
_OPENED_BYTES = 2 * MAX_BYTES


class Binding(NamedTuple):
    """What a sealed fixture belongs to. It opens under no other."""

    tenant_hash: str
    run_id: str
    pointer: str

    @property
    def info(self) -> bytes:
        return orjson.dumps(["hushtrace fixture 1", *self])


@cache
def suite() -> Any:
    """Raises `ConfigurationError` if the library is missing."""
    try:
        hpke = import_module("cryptography.hazmat.primitives.hpke")
    except ImportError:
        raise ConfigurationError(
            "HUSHTRACE_CAPTURE=fixture needs cryptography 47 or later: pip install 'hushtrace[vault]'"
        ) from None
    return hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


def seal(plain: bytes, public_key: str, binding: Binding) -> bytes:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    key = X25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    return bytes(suite().encrypt(zstandard.compress(plain), key, info=binding.info))


class VaultKey:
    """The private key. Its secret is the server's alone, and has nothing to do with `HUSHTRACE_KEY`."""

    def __init__(self, secret: str) -> None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        self._key = X25519PrivateKey.from_private_bytes(blake2s(secret.encode(), person=b"vault").digest())
        self.public = self._key.public_key().public_bytes_raw().hex()

    def open(self, sealed: bytes, binding: Binding) -> bytes | None:
        """None if it was sealed to another key or binding, or was changed."""
        from cryptography.exceptions import InvalidTag

        try:
            packed = suite().decrypt(sealed, self._key, info=binding.info)
            return zstandard.ZstdDecompressor().stream_reader(packed).read(_OPENED_BYTES)
        except (InvalidTag, ValueError, zstandard.ZstdError):
            return None
