"""What a client is shown of a choice: its text, without the reasoning that a parser takes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config

from covert_logits.detection.visible import visible_ids
from covert_logits.format.vocabulary import Vocabulary


@dataclass
class Generated:
    """One choice, as its outputs arrive."""

    ids: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    prompt: Sequence[int] = ()


class Shown:
    def __init__(self, config: Any, vocabulary: Vocabulary) -> None:
        self._config, self._vocabulary = config, vocabulary

    def ids_of(self, choice: Generated, parser_options: dict[str, Any] | None) -> Sequence[int]:
        """`parser_options` is None on a route that parses nothing."""
        vocabulary, text = self._vocabulary, "".join(choice.texts)
        if parser_options is not None:
            try:
                text = self._content(text, choice.prompt, parser_options)
            except NotImplementedError:  # Harmony's channels are parsed elsewhere, from the ids
                return visible_ids(vocabulary, choice.ids, choice.prompt)
        elif not text:  # the client asked for ids alone
            return choice.ids
        if text.strip() == vocabulary.decode(choice.ids).strip():
            return choice.ids
        return list(vocabulary.encode(text).tolist())

    def _content(self, text: str, prompt: Sequence[int], options: dict[str, Any]) -> str:
        model, name = self._config.model_config, self._config.structured_outputs_config
        kind = ReasoningParserManager.get_reasoning_parser(name.reasoning_parser)
        parser = kind(cached_tokenizer_from_config(model), model_config=model, **options)
        parser.set_prompt_token_ids(prompt)
        request = ChatCompletionRequest(messages=[], **options)
        return str(parser.extract_reasoning(text, request)[1] or "")
