"""The engines' own zero-bit watermarks, behind the interface of `peers`.

Their keyed functions are asked only about the tokens that top-k left, which changes no result.
"""

import numpy as np
import torch
from scipy.stats import binom
from transformers import SynthIDTextWatermarkingConfig, WatermarkingConfig


def windows(generated, width):
    """[rows, length + 1, width]: each position's context, padded at the start."""
    padded = torch.nn.functional.pad(torch.as_tensor(generated, dtype=torch.long), (width, 0))
    return padded.unfold(1, width, 1)


def unless_repeated(context, marked, chances):
    repeated = (context[:, :-1] == context[:, -1:]).all(2).any(1, keepdim=True)
    return np.where(repeated, chances, marked.numpy())


class GreenList:
    """With its default bias of 2. Unlike the others, it changes the distribution."""

    def __init__(self, vocab_size):
        self.processor = WatermarkingConfig().construct_processor(vocab_size, "cpu")

    def reweigh(self, generated, tokens, chances, payloads):
        unbiased = torch.zeros((len(tokens), self.processor.vocab_size))
        bias = self.processor(windows(generated, 1)[:, -1], unbiased)
        weights = chances * bias.gather(1, torch.from_numpy(tokens)).exp().numpy()
        return weights / weights.sum(1, keepdims=True)

    def detect(self, ids):
        pairs = set(zip([0, *ids], ids, strict=False))
        green = sum(b in self.processor._get_greenlist_ids(torch.tensor([a])) for a, b in pairs)
        return None, binom.sf(green - 1, len(pairs), 0.25)


class SynthID:
    """30 layers, read by the mean score with an exact tail; its trained detector isn't used."""

    def __init__(self, vocab_size):
        keys = np.random.default_rng(0).choice(1000, 30, replace=False).tolist()
        config = SynthIDTextWatermarkingConfig(ngram_len=5, keys=keys)
        self.processor = config.construct_processor(vocab_size, "cpu")

    def reweigh(self, generated, tokens, chances, payloads):
        context = windows(generated, 4)
        keys, _ = self.processor._compute_keys(context[:, -1], torch.from_numpy(tokens))
        g_values = self.processor.sample_g_values(keys)
        scores = self.processor.update_scores(torch.from_numpy(chances).log(), g_values)
        return unless_repeated(context, scores.softmax(1), chances)

    def detect(self, ids):
        padded = torch.tensor([[0] * 4 + list(ids)])
        fresh = self.processor.compute_context_repetition_mask(padded).bool()
        g_values = self.processor.compute_g_values(padded)[fresh]
        rate = self.processor.sampling_table.double().mean().item()
        return None, binom.sf(g_values.sum().item() - 1, g_values.numel(), rate)


class NativeGumbel:
    def __init__(self, vocab_size):
        from vllm.v1.watermarking.gumbel import GumbelWatermarkDetector

        self.detector = GumbelWatermarkDetector(key=1234)

    def reweigh(self, generated, tokens, chances, payloads):
        context = windows(np.asarray(generated) + 1, 4) - 1  # its detector pads with -1
        uniforms = self.detector.prf.uniform(context[:, -1], torch.from_numpy(tokens))
        merit = torch.from_numpy(chances) / -uniforms.clamp(1e-30, 1 - 1e-7).log()
        return unless_repeated(context, torch.eye(tokens.shape[1])[merit.argmax(1)], chances)

    def detect(self, ids):
        return None, self.detector.detect(list(ids)).p_value


ZERO_BIT = {"green list": GreenList, "SynthID": SynthID, "vLLM Gumbel": NativeGumbel}
