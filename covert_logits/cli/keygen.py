"""`keygen` and `key export`."""

import sys
from argparse import Namespace

from ..format.key import Key


def new_key(tokenizer: object, args: Namespace) -> Key:
    names = "payload_bits", "nonce_bits", "presence_bits", "for_server"
    return Key.generate(tokenizer, **{name: getattr(args, name) for name in names})


def keygen(args: Namespace) -> int:
    key = new_key(args.model, args)
    key.save(args.out)
    print(f"Wrote {args.out}: key id {key.key_id}, {key.payload_bits} payload bits.")
    if key.unique_payloads:
        print("It is for record numbers: never give two responses the same payload.")
    print("Keep it secret and backed up. Whoever holds it can read and forge marks.")
    return 0


def export(args: Namespace) -> int:
    key = Key.load(args.file)
    print(key.export())
    print(f"That line is key {key.key_id}, and as secret as its file.", file=sys.stderr)
    return 0
