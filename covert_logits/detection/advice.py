"""What to try after a miss."""

from dataclasses import replace
from typing import NamedTuple

from .results import Detection


class Tried(NamedTuple):
    assistant: bool
    prompt: bool
    ledger: bool
    candidates: bool
    pooling: bool = False
    lookahead: bool = False
    can_pool: bool = True  # whether the keys let replies share a payload


def with_advice(found: Detection, tried: Tried) -> Detection:
    """Each step is one that hasn't been taken. The ones that gain most come first."""
    if found.verdict == "recovered" or found.spans:
        return found
    room = found.verdict != "too_short"
    steps = {
        "Test each reply alone: pooling finds only a payload that they share.": tried.pooling,
        "Read it with the model that wrote it, or with its server (--assist).": (
            room and not tried.assistant
        ),
        "Give the prompt and the sampling settings (--prompt, --temperature, --top-p).": (
            room and tried.assistant and not tried.prompt
        ),
        "Search among the numbers that were issued (--ledger), or known ones (--candidates).": (
            not (tried.ledger or tried.candidates)
        ),
        "Search fewer numbers, if you can (--since, --until, --caller, --model).": tried.ledger
        and not tried.candidates,
        "Cut the text down to the answer: a greeting or a signature weakens the reading.": (
            room and tried.prompt
        ),
        "If it was made with lookahead, say which to a local model (--depth or --heads).": (
            room and tried.assistant and not tried.lookahead
        ),
        "Find more of the text, unedited.": True,
        "Pool replies that share a payload (--pool).": tried.can_pool and not tried.pooling,
    }
    return replace(found, advice=tuple(step for step, untried in steps.items() if untried))
