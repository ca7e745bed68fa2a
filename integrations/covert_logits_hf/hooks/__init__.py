"""All that touches transformers' private names.

Once a mark is handed to anything in transformers, the output is marked as asked or the call raises.
So each way in is wrapped, and succeeds only if its output holds what was drawn under the mark.
Calls without a mark pass straight through.
"""

from . import continuous, drafts, generate, loop, pipelines, whisper


def install() -> None:
    for module in (generate, loop, drafts, whisper, pipelines, continuous):
        module.install()
