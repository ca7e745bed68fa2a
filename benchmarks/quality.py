"""Marked text against unmarked text, for a reader without the key."""

import itertools
from collections import Counter

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from covert_logits_hf import Watermark
from covert_logits_hf.sampling import encode_prompts

from .grid import cell, headline
from .report import interval, mean, resample, table
from .robustness import natural_cell
from .setup import COMPARED, LARGER, SETTINGS, key_for, model_and_tokenizer

LENGTH, TEXTS = 200, 80


@torch.no_grad()
def surprisal(text):
    model, tokenizer = model_and_tokenizer(LARGER)
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
    return model(ids, labels=ids).loss.item()


def trigrams(ids):
    return list(zip(ids, ids[1:], ids[2:], strict=False))


def text_quality(run):
    rows = []
    for setting in COMPARED:
        for made in (cell(run, setting, TEXTS, LENGTH, scheme="unmarked"), headline(run, setting)):
            grams = [trigrams(ids[:LENGTH]) for ids in made.ids[:TEXTS]]
            losses = [surprisal(text) for text in made.texts(LENGTH)[: TEXTS // 2]]
            texts_with = Counter(itertools.chain.from_iterable(map(set, grams)))
            unique = [100 * np.mean([texts_with[gram] == 1 for gram in set(own)]) for own in grams]
            lengths = setting != "base" and [
                len(ids) for ids in natural_cell(run, setting, made.scheme).ids
            ]
            rows.append([
                setting,
                made.scheme,
                interval(np.exp(resample(np.mean, losses)), 1),
                mean([100 - 100 * len(set(own)) / len(own) for own in grams], 1, "%"),
                mean(unique, 1, "%"),
                mean(lengths, 0) if lengths else "",
            ])  # fmt: skip
    header = (
        "Setting",
        "Text",
        "Perplexity",
        "Repeated trigrams",
        "Trigrams in no other text",
        "Natural length",
    )
    return table(header, rows)


def area_under_curve(plain, marked):
    """The cross-validated AUC, and its 95% range when each prompt's two labels are shuffled."""
    count, rng = min(len(plain), len(marked)), np.random.default_rng(0)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    features = words.fit_transform(plain[:count] + marked[:count])
    # A rotation into as many dimensions as there are texts changes no fit, and speeds them up.
    sizes, directions = np.linalg.eigh((features @ features.T).toarray())
    features = directions * np.sqrt(np.maximum(sizes, 0))
    folds = {"groups": np.tile(np.arange(count), 2), "cv": GroupKFold(min(5, count))}

    def area(swapped):
        labels = np.concatenate([swapped, 1 - swapped])
        scores = cross_val_predict(
            LogisticRegression(), features, labels, method="decision_function", **folds
        )
        return roc_auc_score(labels, scores)

    low, high = np.percentile([area(rng.integers(2, size=count)) for _ in range(200)], [2.5, 97.5])
    return f"{area(np.zeros(count, int)):.2f} (chance: {low:.2f} to {high:.2f})"


def classifier(run):
    rows = []
    for setting in COMPARED:
        plain = cell(run, setting, TEXTS, LENGTH, scheme="unmarked").texts()
        marked = headline(run, setting), cell(run, setting, TEXTS // 2, LENGTH, scheme="green list")
        rows.append([setting, *(area_under_curve(plain, made.texts(LENGTH)) for made in marked)])
    return table(["AUC", "ours", "green list"], rows)


@torch.no_grad()
def nonces(run):
    """The first two tokens of many answers to one prompt, against their exact distribution."""
    name, sampling = SETTINGS["chat"]
    model, tokenizer = model_and_tokenizer(name)
    prompt = encode_prompts(tokenizer, ["Write the first line of a novel."])["input_ids"]
    first, first_chances = sampling.likeliest(model(prompt).logits[0, -1])
    extended = torch.cat([prompt.expand(len(first), -1), first[:, None]], dim=1)
    second, second_chances = sampling.likeliest(model(extended, logits_to_keep=1).logits[:, -1])
    law, size = (first_chances[:, None] * second_chances).flatten(), len(tokenizer)
    answers, batch, keys = run.count(4096, 256), 128, range(run.count(6, 2))

    def pick(call, history, tokens, chances):
        scores = torch.full((batch, size), -torch.inf).scatter_(
            1, tokens.expand(batch, -1), chances.log().expand(batch, -1)
        )
        return call(history, scores).gather(1, tokens.expand(batch, -1)).argmax(1)

    def marked(key, sequential):
        for start in range(0, answers, batch):
            payload = range(start, start + batch) if sequential else 7
            call = Watermark(key, payload, seed=start).construct_processor()
            a = pick(call, prompt.expand(batch, -1), first, first_chances)
            yield a * second.shape[1] + pick(call, extended[a], second[a], second_chances[a])

    def distance(outcomes):
        return float((torch.bincount(outcomes, minlength=len(law)) / answers - law).abs().sum() / 2)

    torch.manual_seed(0)
    rows = [["unmarked", mean([distance(torch.multinomial(law, answers, True)) for _ in keys], 3)]]
    for bits, sequential in [*((bits, False) for bits in (0, 4, 8, 12, 16)), (0, True)]:
        found = [
            distance(torch.cat([*marked(key_for("chat", seed, nonce_bits=bits), sequential)]))
            for seed in keys
        ]
        rows.append(
            [
                f"{'record numbers' if sequential else 'one payload'}, {bits} nonce bits",
                mean(found, 3),
            ]
        )
    return table([f"{answers:,} answers", "Total variation"], rows)


def measure(run):
    return {"quality": text_quality(run), "classifier": classifier(run), "nonce": nonces(run)}
