"""A model's view of a text, for assisted detection."""

from typing import Any

import numpy as np
import torch

from covert_logits import CovertLogitsError
from covert_logits.arrays import TokenIds
from covert_logits.detection.assisted import Predictions
from covert_logits.format.vocabulary import Vocabulary

from .checks import require_vocabulary

RIVALS = 8
CHUNK = 512


class ModelAssist:
    """For `Detector(key, assist=...)`: any causal model with the key's tokenizer."""

    def __init__(self, model: Any, *, temperature: float = 0.75) -> None:
        """Weigh tokens by a model's probabilities.

        Args:
            model: A loaded causal model. The one that generated the text reads best.
            temperature: A guess at the sampler's; the default suits 0.7 to 1.
        """
        if model.config.is_encoder_decoder:
            raise CovertLogitsError("ModelAssist needs a decoder-only model.")
        self._model, self._temperature = model, temperature

    @torch.no_grad()
    def predict(self, ids: TokenIds, vocabulary: Vocabulary) -> Predictions:
        model = self._model
        require_vocabulary(model, vocabulary)
        config = model.config.get_text_config()
        start = config.bos_token_id or 0
        known = np.minimum(ids, config.vocab_size - 1)
        stream = torch.as_tensor(np.concatenate([[start], known]), device=model.device)
        chunk = min(CHUNK, getattr(config, "max_position_embeddings", 2 * CHUNK) // 2)
        tokens, probabilities = [], []
        for first in range(0, len(ids), chunk):
            actual = stream[first + 1 : first + 1 + chunk, None]
            window = stream[None, max(0, first - chunk) : first + len(actual)]
            logits = model(window, logits_to_keep=len(actual), use_cache=False).logits[0]
            distribution = (logits.float() / self._temperature).softmax(1)
            own = distribution.gather(1, actual)
            rivals = distribution.scatter_(1, actual, 0).topk(RIVALS)
            tokens.append(torch.cat([actual, rivals.indices], dim=1))
            probabilities.append(torch.cat([own, rivals.values], dim=1))
        predictions = Predictions(
            *(torch.cat(part).cpu().numpy() for part in (tokens, probabilities))
        )
        predictions.tokens[:, 0] = ids
        return predictions
