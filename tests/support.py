"""Seeded keys, toy models and statistics for the tests."""

import hashlib
import json
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats
from tokenizers import Tokenizer, models

from covert_logits import Key
from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.pick import cpu
from covert_logits.pick.state import Drafts, History, Picks, new_state

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
KEY_FILE = DATA / "public-test-key-v1.json"
SCHEMA = json.loads((ROOT / "covert_logits/reports/schema.json").read_text())
FROZEN = json.loads((DATA / "texts-v1.json").read_text())
MARKED = [(entry["payload"], entry["text"]) for entry in FROZEN if entry["payload"] is not None]
UNMARKED = [entry["text"] for entry in FROZEN if entry["payload"] is None]


@cache
def human_text():
    """Prose that people wrote and that ships with Python: the language reference."""
    from pydoc_data.topics import topics

    return " ".join(" ".join(sorted(set(topics.values()))).split())


def reseeded(key, seed):
    """The same settings under a reproducible secret."""
    return Key(hashlib.sha256(str(seed).encode()).digest(), key._settings)


def as_version_1(key):
    """The key that release 0.1.0 makes with these settings."""
    names = json.loads(KEY_FILE.read_text()).keys() - {"key_id", "secret", "generator"}
    rows = np.packbits(key.generator, axis=1, bitorder="little")
    own = {"version": 1, "generator": [row.tobytes().hex() for row in rows]}
    return Key(key._secret, {name: key._settings[name] for name in names} | own)


@cache
def seeded_key(tokenizer=SMOL, seed=0, **settings):
    return reseeded(Key.generate(tokenizer, **settings), seed)


def toy_tokenizer(tokens):
    return Tokenizer(models.WordLevel({token: i for i, token in enumerate(tokens)}, tokens[0]))


def embed(key, mark, next_logits, length):
    """Generate with the CPU pick and no engine. `next_logits(ids)` may return None to stop."""
    state = new_state(key, 1, key.vocabulary.units)
    state.secrets[0], state.marked[0] = mark.secrets(Codebook(key)), 1
    slot, ids = np.zeros(1, np.int64), []
    one_row, picks = Drafts(np.arange(2), slot, 0), Picks(slot[None].copy(), np.zeros(1, np.int32))
    while len(ids) < length and (logits := next_logits(ids)) is not None:
        history = History(np.array([ids], np.int64), slot, slot + len(ids))
        cpu.pick(state, logits[None].astype(np.float32), slot, history, one_row, picks)
        ids.append(picks.tokens.item())
    return ids


def marked_ids(key, payload, length, seed=0, choices=8):
    """Each step is a fair choice among a few random tokens."""
    rng = np.random.default_rng(seed)

    def next_logits(ids):
        logits = np.full(4000, -np.inf)
        logits[rng.integers(1000, 4000, choices)] = 0
        return logits

    return embed(key, ResponseMark.seeded(key, payload, seed), next_logits, length)


def fit(samples, law):
    """The chi-square p-value of samples against {outcome: probability}, pooling rare outcomes."""
    counts, total = Counter(samples), len(samples)
    assert set(counts) <= {outcome for outcome, chance in law.items() if chance > 0}
    common = [outcome for outcome, chance in law.items() if chance * total >= 8]
    seen, expected = [counts[o] for o in common], [law[o] * total for o in common]
    if total - sum(expected) > 1:
        seen, expected = [*seen, total - sum(seen)], [*expected, total - sum(expected)]
    return stats.chisquare(seen, np.array(expected) * sum(seen) / sum(expected)).pvalue


def within(errors, trials, alpha):
    """Whether so many errors are believable for a rate of at most alpha."""
    return stats.binom.sf(errors - 1, trials, alpha) > 1e-3


def assert_calibrated(p_values):
    for alpha in (0.1, 0.01, 0.001):
        assert within(int((np.array(p_values) <= alpha).sum()), len(p_values), alpha), alpha


def write_signing_key(folder):
    """Returns the paths of a new private key and its public one."""
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, private, public = (
        Ed25519PrivateKey.generate(),
        folder / "private.pem",
        folder / "public.pem",
    )
    private.write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    public.write_bytes(
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    )
    return private, public


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "It never came to hold."
        time.sleep(0.02)
    return found
