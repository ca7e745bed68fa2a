"""The signing key of a service that was given none."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..format.key import Key
from ..reports.signing import Signer


class DerivedSigner(Signer):
    """It follows from the watermark key, so that reports still check after a restart."""

    def __init__(self, key: Key) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(key.subkey("sign reports").tobytes())
        self.public_key_hex = self._key.public_key().public_bytes_raw().hex()
