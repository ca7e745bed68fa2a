"""A second reader, written from docs/format.md with the standard library and `cryptography`."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

MASK = 2**64 - 1
VERSION_1_RULES = {
    "ignored_characters": " \t\n\r\v\f*_#>`|~-",
    "markup_brackets": [],
    "common_words": [],
}
PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
UNPRINTABLE = [byte for byte in range(256) if byte not in PRINTABLE]
BYTE_OF = dict(enumerate([*range(256), *UNPRINTABLE]))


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


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def decoder_types(decoder):
    if decoder is None:
        return set()
    return {decoder["type"]}.union(*map(decoder_types, decoder.get("decoders", [])))


def model_tokens(spec):
    """The bytes of each token in the model's own vocabulary, by id."""
    vocab, types = spec["model"]["vocab"], decoder_types(spec["decoder"])
    if isinstance(vocab, list):
        vocab = {text: i for i, (text, _) in enumerate(vocab)}

    def spell(text):
        text = text.removesuffix(spec["model"].get("end_of_word_suffix") or "")
        if "ByteLevel" in types:
            return bytes(BYTE_OF.get(ord(c), ord("?")) for c in text)
        if "ByteFallback" in types and re.fullmatch("<0x[0-9A-Fa-f]{2}>", text):
            return bytes.fromhex(text[3:5])
        return text.replace("▁", " ").encode()

    return {i: spell(text) for text, i in vocab.items()}


def polar_transform(bits):
    if len(bits) == 1:
        return bits
    left, right = polar_transform(bits[: len(bits) // 2]), polar_transform(bits[len(bits) // 2 :])
    return [a ^ b for a, b in zip(left, right, strict=True)] + right


def derived_generator(inputs, n):
    noise = hashlib.shake_128(f"covert-logits polar {len(inputs)} {n}".encode())
    bits = [byte >> 7 - j & 1 for byte in noise.digest(len(inputs) * n // 8) for j in range(8)]
    rows, free = [], set(inputs)
    for i, own in enumerate(inputs):
        row = [int(j == own) if j < own or j in free else bits[i * n + j] for j in range(n)]
        rows.append(sum(bit << j for j, bit in enumerate(polar_transform(row))))
    return rows


class Reference:
    def __init__(self, path):
        self.fields = fields = json.loads(path.read_text())
        self.k = fields["payload_bits"] + fields["nonce_bits"]
        self.size = 4 * max(1, -(-self.k // 32))
        self.rules = fields.get("rules", VERSION_1_RULES)
        stored = [int.from_bytes(bytes.fromhex(r), "little") for r in fields.get("generator", [])]
        derived = derived_generator(fields.get("message_inputs", []), fields["code_bits"])
        self.generator = stored or derived
        ignored = [re.escape(c.encode()) for c in self.rules["ignored_characters"]]
        self.ignored = re.compile(b"|".join(ignored))
        spec = json.loads(zlib.decompress(base64.b64decode(fields["tokenizer"])))
        self.added = {added["id"]: added for added in spec["added_tokens"]}
        self.tokens = model_tokens(spec) | {
            i: b"" if added["special"] else added["content"].encode()
            for i, added in self.added.items()
        }

    def key_id(self):
        left_out = {"key_id", "tokenizer"} if "tokenizer_sha256" in self.fields else {"key_id"}
        fields = {name: value for name, value in self.fields.items() if name not in left_out}
        return sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")))[:32]

    def tokenizer_sha256(self):
        return sha256(self.fields["tokenizer"])

    def vocabulary_sha256(self):
        own = [(i, said) for i, said in self.tokens.items() if said and i not in self.added]
        return sha256("".join(f"{i} {said.hex()}\n" for i, said in sorted(own)))

    def subkey(self, purpose):
        return hmac.digest(bytes.fromhex(self.fields["secret"]), purpose + b"\0", "sha256")

    def unit_of(self, said):
        return zlib.crc32(self.ignored.sub(b"", said).lower())

    def unit(self, token):
        content = self.added[token]["content"] if token in self.added else ""
        if len(content) >= 3 and content[0] + content[-1] in self.rules["markup_brackets"]:
            return 0
        return self.unit_of(self.tokens.get(token, b""))

    def pairs(self, ids):
        history = [0] * 16
        used = {context_hash([self.unit_of(word.encode())]) for word in self.rules["common_words"]}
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
        for i, row in enumerate(self.generator):
            word ^= row * (message >> i & 1)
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

    def presence(self, ids):
        """For each pair: how many presence bits are ones."""
        n, bits = self.fields["code_bits"], self.fields["presence_bits"]
        streams = (stream(self.subkey(b"code"), *pair, n + bits) for pair in self.pairs(ids))
        return [(bits >> n).bit_count() for bits in streams]
