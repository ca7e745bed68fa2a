"""Made-up steps of a server, on tensors of the types that vLLM holds."""

from functools import cache

import torch

from covert_logits import Key
from covert_logits.format.message import ResponseMark
from covert_logits.pick.state import Drafts, History
from covert_logits.pick.torch_picker import TorchPicker
from tests.support import reseeded, toy_tokenizer

VOCAB_SIZE, HISTORY, STEPS, MOST_DRAFTS = 151_936, 1024, 16, 3
# A token's probability is its rank to the minus this power. Then top-k, and the logits' type.
SHAPES = {
    "top-k 50": (1.25, 50, torch.float32),
    "no top-k": (1.25, 0, torch.float32),
    "no top-k, bfloat16": (1.25, 0, torch.bfloat16),
    "flat": (0, 0, torch.float32),
    "peaked, top-k 50": (2.5, 50, torch.float32),
    "peaked, no top-k": (2.5, 0, torch.float32),
}


@cache
def server_key():
    words = [f"w{i}" for i in range(VOCAB_SIZE)]
    return reseeded(Key.generate(toy_tokenizer(words), for_server=True), 0)


def made_up_logits(rows, shape, device):
    power, top_k, kind = SHAPES[shape]
    ranks = torch.rand((rows, VOCAB_SIZE), device=device).argsort(1) + 1.0
    return (-power * ranks.log()).masked_fill(ranks > (top_k or VOCAB_SIZE), -torch.inf).to(kind)


def marked_picker(sequences, device):
    """Slot i carries the payload i."""
    picker = TorchPicker(server_key(), sequences, device, fused=True, always_picks=True)
    return picker, picker.start({s: ResponseMark(s, 0, b"") for s in range(sequences)})


class Load:
    """STEPS steps in a row. Each has new logits, as far as memory allows, and one more token."""

    def __init__(self, sequences, shape, device, drafted=False):
        self.sequences, self.device, self.rows = sequences, device, 1 + drafted * MOST_DRAFTS
        self.is_cut = SHAPES[shape][1] > 0
        logits = [made_up_logits(sequences * self.rows, shape, device) for _ in range(4)]
        self.logits = logits * (STEPS // len(logits))
        ints = {"dtype": torch.int32, "device": device}
        tokens = torch.randint(VOCAB_SIZE, (sequences, HISTORY + STEPS), **ints)
        begin = torch.zeros(sequences, **ints)
        self.histories = [History(tokens, begin, begin + HISTORY + i) for i in range(STEPS)]
        self.before = History(tokens, begin, begin + HISTORY - 1)
        starts = torch.arange(sequences + 1, **ints) * self.rows
        self.drafts = [
            Drafts(starts, one.argmax(1).roll(1).int(), MOST_DRAFTS) if drafted else None
            for one in self.logits
        ]
