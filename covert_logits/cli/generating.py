"""`demo` and `generate`."""

import math
import secrets
import sys
from argparse import Namespace
from dataclasses import asdict

from covert_logits_hf import Lookahead, Watermark, models
from covert_logits_hf.lookahead import LookaheadOptions
from covert_logits_hf.sampling import Sampling, answer

from ..detection.detector import Detector
from ..errors import CovertLogitsError
from ..format.key import Key
from ..format.payloads import parse_payload
from ..pick.obstacles import find_obstacle

DEMO_PROMPT = "Write a short story about a lighthouse keeper who finds a message in a bottle."


def demo(args: Namespace) -> int:
    model, tokenizer = models.load(args.model)
    key, payload = Key.generate(tokenizer), secrets.randbits(32)
    detector = Detector(key)
    options = {"min_new_tokens": 200, "max_new_tokens": 200, **asdict(Sampling())}
    print(f"Prompt: {DEMO_PROMPT}\n\nAn answer marked with the payload {payload:#010x}:\n")
    text = answer(
        model, tokenizer, DEMO_PROMPT, watermarking_config=Watermark(key, payload), **options
    )
    found = detector.detect(text)
    read = "no payload" if found.payload is None else f"payload {found.payload:#010x}"
    print(f"{text}\n\n=> {found.verdict}: {read}, p-value {found.p_value:.1e}")
    print("\nAn unmarked answer:\n")
    text = answer(model, tokenizer, DEMO_PROMPT, **options)
    control = detector.detect(text)
    print(f"{text}\n\n=> {control.verdict}")
    return 0 if found.payload == payload and not control.is_marked else 1


def generate(args: Namespace) -> int:
    key = Key.load(args.key)
    if args.payload is None and key.payload_bits:
        raise CovertLogitsError("Pass --payload.")
    given = None if args.payload is None else parse_payload(args.payload, "--payload")
    payload, sampling = key.checked_payload(given), sampling_of(args)
    if not (name := args.model or key.tokenizer_name):
        raise CovertLogitsError("This key names no model; pass --model.")
    if not args.prompt.strip():
        raise CovertLogitsError("The prompt is empty.")
    model, tokenizer = models.load(name)
    key = key.with_tokenizer(tokenizer)
    mark = Watermark(key, payload, seed=args.seed, lookahead=lookahead_of(model, args))
    options = {"max_new_tokens": args.max_new_tokens, **asdict(sampling)}
    print(answer(model, tokenizer, args.prompt, watermarking_config=mark, **options))
    (receipt,) = mark.receipts
    outcome = (
        "is too weak to decode, except perhaps with --assist and --prompt; ask for a longer answer"
    )
    if receipt.will_decode:
        outcome = "will decode with the key alone"
    elif receipt.will_decode_with_model:
        outcome = f"needs `detect --assist`, with a chance of {receipt.chance_with_model:.0%}"
    summary = f"{receipt.evidence_bits:.0f} bits of evidence in {receipt.num_tokens} tokens"
    print(f"{summary}: the mark {outcome}.", file=sys.stderr)
    return 0 if receipt.will_decode else 1


def sampling_of(args: Namespace) -> Sampling:
    finite = math.isfinite(args.temperature) and args.temperature >= 0
    if not (finite and args.top_k >= 0 and 0 <= args.top_p <= 1 and 0 <= args.min_p <= 1):
        raise CovertLogitsError(
            "--temperature and --top-k start at 0; --top-p and --min-p are 0 to 1."
        )
    cutoffs = {"top_k": args.top_k, "top_p": args.top_p, "min_p": args.min_p}
    if obstacle := find_obstacle(temperature=args.temperature, **cutoffs):
        raise obstacle.error()
    return Sampling.of(args)


def lookahead_of(model: object, args: Namespace) -> Lookahead | None:
    options = LookaheadOptions.of(args)
    return options.for_model(model) if options else None
