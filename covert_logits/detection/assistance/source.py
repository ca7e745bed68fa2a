"""Weights from a model's probabilities, for text that is too weak without them."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ...arithmetic import SILENT
from ...errors import AssistError
from ...format.key import Key
from ...format.vocabulary import Vocabulary
from ...lookahead.branches import HostTree
from ..readings import TokenizedView
from ..weights import WeightedView
from .alignment import Choices, aligned, choices_of, spelling
from .passages import beginning, predict_texts
from .protocol import Assist, ChatMessages, Predictions, Replayer
from .retokenizing import Tokens, is_same, retokenized, under_rule
from .sampling import Settings, cautious, fitted, sampled
from .weightings import Replay, weightings

_CLEARLY_BETTER = 0.98


class AssistedWeights:
    def __init__(self, assist: Assist, keys: Sequence[Key], prompt: ChatMessages | None) -> None:
        self.name = "assisted" if prompt is None else "prompted"
        self._assist, self._keys, self._prompt = assist, keys, prompt

    def weigh(self, texts: Sequence[Sequence[TokenizedView]]) -> list[list[WeightedView]]:
        """The model reads one view of each text."""
        chosen = {i: _least_damaged(views) for i, views in enumerate(texts)}
        chosen = {i: one for i, one in chosen.items() if one.vocabulary.units[one.ids].any()}
        found: list[list[WeightedView]] = [[] for _ in texts]
        if chosen:
            own = self._assist.vocabulary([key.vocabulary for key in self._keys])
            read = {i: retokenized(one, own) for i, one in chosen.items()}
            read = {i: one for i, one in read.items() if own.units[one.ids].any()}
            opening = self._assist.opening(self._prompt)
            predicted = predict_texts(self._assist, opening, [one.ids for one in read.values()])
            settings = dict(zip(read, map(self._settings, predicted), strict=True))
            trees = self._trees(own, opening, read, settings)
            for i, predictions in zip(read, predicted, strict=True):
                choices = self._choices(chosen[i], read[i], predictions, settings[i])
                replay = Replay(trees[i], settings[i], self._keys) if i in trees else None
                found[i] = weightings(chosen[i], choices, replay, prompted=self._prompt is not None)
        return found

    def _settings(self, predictions: Predictions) -> Settings:
        own, top = predictions.own.astype(float), predictions.top.astype(float)
        stated = self._assist.settings
        temperature, top_p = cautious(stated) if self._prompt is None else fitted(own, top, stated)
        if stated.lookahead is None:
            return temperature, top_p
        # A replay needs the real ones, and text around the answer would mislead a fit.
        return stated.temperature or temperature, stated.top_p or top_p

    def _trees(
        self,
        own: Vocabulary,
        opening: list[int],
        read: dict[int, Tokens],
        settings: dict[int, Settings],
    ) -> dict[int, HostTree]:
        """For the texts that can be replayed. Those with the same settings go together."""
        if self._assist.settings.lookahead is None:
            return {}
        assist, found = cast(Replayer, self._assist), dict[int, HostTree]()
        key = next((key for key in self._keys if is_same(key.vocabulary, own)), None)
        if key is None:
            raise AssistError(
                f"{assist.name} has another tokenizer than the key, so it didn't write the text. "
                "Use the model that did, or leave lookahead out."
            )
        for shared in dict.fromkeys(settings.values()):
            group = [i for i, one in read.items() if one.ends is None and settings[i] == shared]
            passages = [beginning(assist, opening, read[i].ids) for i in group]
            found.update(zip(group, assist.trees(passages, key, *shared), strict=True))
        return found

    def _choices(
        self, ours: TokenizedView, theirs: Tokens, predictions: Predictions, settings: Settings
    ) -> Choices:
        own, top = predictions.own.astype(float), predictions.top.astype(float)
        chances, table = sampled(own, top, *settings), ours.vocabulary.units
        if theirs.ends is None:
            return choices_of(ours.ids, predictions.top_ids, chances, table)[1]
        their_table = under_rule(theirs.vocabulary, ours.vocabulary.rule).units
        positions, choices = choices_of(theirs.ids, predictions.top_ids, chances, their_table)
        units = table[ours.ids]
        ends = spelling(ours.ids, ours.vocabulary)[1][units != SILENT]
        return aligned(choices, theirs.ends[positions], units[units != SILENT], ends, table)


def _least_damaged(views: Sequence[TokenizedView]) -> TokenizedView:
    """Damage makes more and rarer tokens. Between close views, the choice barely matters."""
    best, least = views[0], math.inf
    for view in views:
        if (cost := np.log(view.ids + 256).sum()) < _CLEARLY_BETTER * least:
            best, least = view, cost
    return best
