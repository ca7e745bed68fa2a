"""Times `generate` for whichever covert-logits is on the path, by calls that every release has.

Each input line is JSON for `seconds_a_token`, and is answered by a line.
"""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from covert_logits import Key
from covert_logits_hf import Lookahead, Watermark


def main(name, dtype, key_file):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    tokenizer, key = AutoTokenizer.from_pretrained(name), Key.load(key_file)

    def seconds_a_token(prompt, depth, seed, length, sampling):
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        lookahead = Lookahead.from_model(model, depth=depth) if depth else None
        mark = Watermark(key, 1, seed=seed, lookahead=lookahead)
        options = {"min_new_tokens": length, "max_new_tokens": length, **sampling}
        began = time.process_time()
        model.generate(**inputs, **options, do_sample=True, watermarking_config=mark)
        return (time.process_time() - began) / length

    for line in sys.stdin:
        print(seconds_a_token(**json.loads(line)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
