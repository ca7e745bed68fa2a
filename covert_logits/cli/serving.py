"""`serve`."""

import logging
import os
import secrets
import stat
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from ..errors import CovertLogitsError, InputError
from ..examine.scan import usable_cores
from ..extras import needs
from ..format.key_ring import key_sources
from ..reports.phrases import printable
from ..web.audit import AuditLog
from ..web.caps import Caps
from ..web.roles import Role, User
from ..web.tokens import Tokens
from .options import examiner_of

MOST_WORKERS_UNASKED = 4  # the one server process can't keep many more busy


def serve(args: Namespace) -> int:
    if os.name != "posix":
        raise CovertLogitsError("`serve` runs on Linux and macOS. On Windows, use WSL.")
    with needs("serve"):
        import cryptography  # noqa: F401 (or the error would name the `sign` extra)
        import python_multipart  # noqa: F401 (Starlette would miss it only at an upload)

        from ..reports.signing import Signer
        from ..web import server
        from ..web.app import create_app
        from ..web.desk import Desk
        from ..web.guard import Guard
        from ..web.lanes import Lanes
        from ..web.lookups import Rules
        from ..web.rates import RateLimit

    examiner = examiner_of(args)
    search = examiner.search
    signer = examiner.signer or Signer.derived_from(search.keys[0])
    fresh_token = None if args.tokens is not None else secrets.token_hex(32)
    tokens = (
        Tokens({fresh_token: User("operator", Role.INVESTIGATOR)})
        if fresh_token
        else Tokens.read(args.tokens)
    )
    listener = server.bound(args.host or "127.0.0.1", args.port)
    if fresh_token and not server.is_loopback(listener):
        raise InputError("--host needs --tokens, unless it is a loopback address.")
    caps = Caps(args.max_upload, args.time_limit, args.rate_limit, args.checker_rate_limit)
    rules = Rules(caps, RateLimit(caps), AuditLog(args.audit_log), signer)

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the workers already fill the cores
    # Workers don't sign, and one that starts later must have the same keys from a folder.
    for_workers = Namespace(**vars(args) | {"sign": None, "key": key_sources(args.key)})
    workers = args.workers or (
        1 if search.holds_a_model else min(usable_cores(), MOST_WORKERS_UNASKED)
    )
    lanes = Lanes(Desk(partial(examiner_of, for_workers), args.column), workers)
    app = Guard(create_app(rules, lanes, takes_prompts=search.assist is not None), tokens)
    del examiner, search  # each worker builds its own, and a ledger's numbers are large

    def announce() -> None:
        if fresh_token:
            print(f"Token: {fresh_token}")
        print(f"Serving on {server.url_of(listener)}", flush=True)

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    _warn_of_weak_settings(args, server.is_loopback(listener))
    server.run(app, lanes, listener, announce)
    return 0


class _OneLine(logging.Formatter):
    """Without tracebacks, which can quote a text."""

    def format(self, record: logging.LogRecord) -> str:
        return f"covert-logits: {printable(record.getMessage().strip())}"


def _warn_of_weak_settings(args: Namespace, is_loopback: bool) -> None:
    if not args.sign:
        logging.warning(
            "Reports are signed with a key derived from the first --key, so whoever holds that "
            "can sign too. For a separate key, pass --sign."
        )
    if args.tokens and Path(args.tokens).stat().st_mode & (stat.S_IROTH | stat.S_IWOTH):
        logging.warning("Other users can open %s. Run `chmod 600` on it.", args.tokens)
    if not is_loopback:
        logging.warning("Tokens and texts travel unencrypted. Put a proxy with TLS in front.")
