"""A second reader, written from docs/format.md with the standard library and `cryptography`."""

import base64
import hashlib
import hmac
import json
import struct
import zlib

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

MASK = 2**64 - 1


def block(key, sixteen_bytes):
    return Cipher(algorithms.ChaCha20(key, sixteen_bytes), None).encryptor().update(bytes(64))


def derive(key, data):
    for start in range(0, len(data), 16):
        output = block(key, data[start : start + 16].ljust(16, b"\0"))
        key = output[:32]
    return output


def stream(key, context, unit, bits):
    blocks = (block(key, struct.pack("<IQI", i, context, unit)) for i in range(-(-bits // 512)))
    return int.from_bytes(b"".join(blocks), "little") % 2**bits


def context_hash(units):
    h = 1
    for unit in units:
        h = (h ^ (unit << 1)) * 0x2545F4914F6CDD1D & MASK
        h = (h ^ (h >> 32)) * 0x5851F42D4C957F2D & MASK
        h = (h ^ (h >> 29)) | 1
    return h


class Reference:
    def __init__(self, path):
        self.fields = fields = json.loads(path.read_text())
        self.k = fields["payload_bits"] + fields["nonce_bits"]
        self.size = 4 * max(1, -(-self.k // 32))
        spec = json.loads(zlib.decompress(base64.b64decode(fields["tokenizer"])))
        own = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        others = [byte for byte in range(256) if byte not in own]
        self.tokens = {
            i: bytes(ord(c) if ord(c) < 256 else others[ord(c) - 256] for c in text)
            for text, i in spec["model"]["vocab"].items()
        }
        for added in spec["added_tokens"]:
            self.tokens[added["id"]] = b"" if added["special"] else added["content"].encode()

    def key_id(self):
        fields = {name: value for name, value in self.fields.items() if name != "key_id"}
        text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def subkey(self, purpose):
        return hmac.digest(bytes.fromhex(self.fields["secret"]), purpose + b"\0", "sha256")

    def unit(self, token):
        said = bytes(b for b in self.tokens.get(token, b"") if b not in b" \t\n\r\v\f*_#>`|~-")
        return zlib.crc32(said.lower())

    def pairs(self, ids):
        history, used = [0] * 16, set()
        for unit in filter(None, map(self.unit, ids)):
            for width in self.fields["context_widths"]:
                if (context := context_hash(history[:width])) not in used:
                    used.add(context)
                    yield context, unit
                    break
            history.insert(0, unit)

    def message(self, payload, nonce):
        m = payload | nonce << self.fields["payload_bits"]
        for r in range(10):
            kept = sum(1 << j for j in range(r % 2, self.k, 2))
            data = struct.pack("<I", r) + (m & kept).to_bytes(self.size, "little")
            m ^= (
                int.from_bytes(derive(self.subkey(b"permutation"), data), "little") % 2**self.k
                & ~kept
            )
        return m

    def codeword(self, message):
        word = 0
        for i, row in enumerate(self.fields["generator"]):
            word ^= int.from_bytes(bytes.fromhex(row), "little") * (message >> i & 1)
        return word

    def seal_key(self, message):
        return derive(self.subkey(b"seal"), message.to_bytes(self.size, "little"))[:32]

    def agreements(self, ids, message):
        """For each pair: how many code bits and how many seal bits agree."""
        n, codeword, seal_key = (
            self.fields["code_bits"],
            self.codeword(message),
            self.seal_key(message),
        )
        return [
            (
                n - (stream(self.subkey(b"code"), *pair, n) ^ codeword).bit_count(),
                stream(seal_key, *pair, self.fields["seal_bits"]).bit_count(),
            )
            for pair in self.pairs(ids)
        ]
