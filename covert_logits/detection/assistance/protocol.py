"""What the detector asks of an assistant."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, cast

from ...arrays import Reals, TokenIds
from ...errors import InputError
from ...format.key import Key
from ...format.vocabulary import Vocabulary
from ...lookahead.branches import HostTree
from .sampling import StatedSettings

ChatMessages = list[dict[str, object]]
Prompt = str | Sequence[Mapping[str, object]]


class Passage(NamedTuple):
    """Tokens to predict, after a context of at least one token."""

    context: list[int]
    ids: list[int]


class Predictions(NamedTuple):
    """Log-probabilities at temperature 1, at each of a passage's positions."""

    own: Reals  # [positions], of the token in the text
    top_ids: TokenIds  # [positions, count], best first
    top: Reals


class Assist(Protocol):
    """A language model. Nothing that it does may depend on the key's secret."""

    @property
    def name(self) -> str:
        """For records, so it holds no credentials."""

    @property
    def holds_a_model(self) -> bool:
        """Whether each process that uses it needs the memory for one."""

    @property
    def settings(self) -> StatedSettings: ...

    @property
    def max_length(self) -> int:
        """Of a passage with its context."""

    def vocabulary(self, of_keys: Sequence[Vocabulary]) -> Vocabulary:
        """Its own tokenizer, which may be one of these."""

    def opening(self, messages: ChatMessages | None) -> list[int]:
        """The ids before an answer to `messages`, or to an unknown question."""

    def predict(self, passages: Sequence[Passage]) -> list[Predictions]: ...


class Replayer(Assist, Protocol):
    def trees(
        self, passages: Sequence[Passage], key: Key, temperature: float, top_p: float
    ) -> list[HostTree]:
        """What the writer's lookahead saw, with a row for each of a passage's tokens."""


# A chat model that is asked something predicts an answer better than one that isn't.
STAND_IN: ChatMessages = [{"role": "user", "content": "Tell me more about this."}]


def as_messages(prompt: Prompt) -> ChatMessages:
    if isinstance(prompt, str) and prompt.strip():
        return [{"role": "user", "content": prompt}]
    listed = isinstance(prompt, Sequence) and not isinstance(prompt, str) and len(prompt) > 0
    if not (listed and all(isinstance(one, Mapping) and "role" in one for one in prompt)):
        raise InputError(
            'A prompt is a question, or a list of messages like {"role": "user", "content": "Hi"}.'
        )
    messages = [dict(cast(Mapping[str, object], message)) for message in prompt]
    # A logged conversation ends with the answer itself, which a model would only copy.
    return messages[:-1] if len(messages) > 1 and messages[-1]["role"] == "assistant" else messages


def as_plain_text(messages: ChatMessages) -> str:
    """For a model without a chat template."""
    return "\n\n".join(str(message.get("content") or "") for message in messages)
