"""`demo` and `generate`."""

import secrets
import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from covert_logits_hf import Lookahead, Watermark, models
from covert_logits_hf.sampling import Sampling, encode_prompts

from ..detect import Detector
from ..errors import CovertLogitsError
from ..key import Key

DEMO_PROMPT = "Write a short story about a lighthouse keeper who finds a message in a bottle."


def demo(args: Namespace) -> int:
    model, tokenizer = models.load(args.model)
    key, payload = Key.generate(tokenizer), secrets.randbits(32)
    detector = Detector(key)
    options = {"min_new_tokens": 200, "max_new_tokens": 200, **asdict(Sampling())}
    print(f"Prompt: {DEMO_PROMPT}\n\nAn answer marked with the payload {payload:#010x}:\n")
    text = _answer(
        model, tokenizer, DEMO_PROMPT, watermarking_config=Watermark(key, payload), **options
    )
    found = detector.detect(text)
    read = "no payload" if found.payload is None else f"payload {found.payload:#010x}"
    print(f"{text}\n\n=> {found.verdict}: {read}, p-value {found.p_value:.1e}")
    print("\nAn unmarked answer:\n")
    text = _answer(model, tokenizer, DEMO_PROMPT, **options)
    control = detector.detect(text)
    print(f"{text}\n\n=> {control.verdict}")
    return 0 if found.payload == payload and not control.is_marked else 1


def generate(args: Namespace) -> int:
    key = Key.load(args.key)
    if args.payload is None and key.payload_bits:
        raise CovertLogitsError("Pass --payload.")
    payload, sampling = key.checked_payload(args.payload), sampling_of(args)
    if not (name := args.model or key.tokenizer_name):
        raise CovertLogitsError("This key names no model; pass --model.")
    if not args.prompt.strip():
        raise CovertLogitsError("The prompt is empty.")
    model, tokenizer = models.load(name)
    mark = Watermark(key, payload, seed=args.seed, lookahead=lookahead_of(model, args))
    options = {"max_new_tokens": args.max_new_tokens, **asdict(sampling)}
    print(_answer(model, tokenizer, args.prompt, watermarking_config=mark, **options))
    (receipt,) = mark.receipts
    outcome = (
        "will decode" if receipt.will_decode else "is too weak to decode; ask for a longer answer"
    )
    summary = f"{receipt.evidence_bits:.0f} bits of evidence in {receipt.num_tokens} tokens"
    print(f"{summary}: the mark {outcome}.", file=sys.stderr)
    return 0 if receipt.will_decode else 1


def sampling_of(args: Namespace) -> Sampling:
    if not (
        args.temperature > 0
        and 0 < args.top_p <= 1
        and 0 <= args.min_p < 1
        and args.top_k >= 0
        and args.top_k != 1
    ):
        raise CovertLogitsError(
            "The mark needs sampling: --temperature above 0, --top-k other than 1, "
            "--top-p in (0, 1] and --min-p in [0, 1)."
        )
    return Sampling.of(args)


def lookahead_of(model: Any, args: Namespace) -> Lookahead | None:
    if args.heads:
        return Lookahead.from_heads(model, args.heads, budget=args.budget)
    if args.budget is not None and not args.depth:
        raise CovertLogitsError("--budget needs --depth or --heads.")
    return Lookahead.from_model(model, depth=args.depth, budget=args.budget) if args.depth else None


def _answer(model: Any, tokenizer: Any, prompt: str, **options: Any) -> str:
    inputs = encode_prompts(tokenizer, [prompt], model.device)
    start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    models.require_room(model, start + options["max_new_tokens"])
    output = model.generate(
        **inputs, do_sample=True, pad_token_id=tokenizer.pad_token_id, **options
    )
    return str(tokenizer.decode(output[0, start:], skip_special_tokens=True))
