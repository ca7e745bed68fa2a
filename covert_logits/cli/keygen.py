"""`keygen`."""

from argparse import Namespace

from ..format.key import Key


def new_key(tokenizer: object, args: Namespace) -> Key:
    shape = {name: getattr(args, name) for name in ("payload_bits", "nonce_bits", "presence_bits")}
    return Key.generate(tokenizer, **shape)


def keygen(args: Namespace) -> int:
    key = new_key(args.model, args)
    key.save(args.out)
    print(f"Wrote {args.out}: key id {key.key_id}, {key.payload_bits} payload bits.")
    print("Keep it secret and backed up. Whoever holds it can read and forge marks.")
    return 0
