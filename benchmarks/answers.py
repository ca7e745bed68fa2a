"""Ordinary chat answers under a server's key: what each kind of reader recovers."""

import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

from covert_logits import Detector
from covert_logits.detection.chances import chances_of
from covert_logits.detection.receipts import evidence_by_length
from covert_logits.examine.issued import IssuedNumbers
from covert_logits.planning.capacity import predict
from covert_logits_hf.sampling import encode_prompts

from .cache import cached
from .curves import PrefixAssist
from .grid import cell
from .ledgers import ledger_of
from .report import share, table
from .setup import SETTINGS, SMALL, model_and_tokenizer

GPT2 = SETTINGS["base"][0]
LEDGER_ROWS, START = 1_000_000, 200
# name: ledger, assistant, prompt
READERS = {
    "The key alone": (False, None, None),
    "The key and a ledger of a million rows": (True, None, None),
    "Also gpt2 as the assistant": (True, GPT2, None),
    "Also the model itself, without the prompt": (True, SMALL, None),
    "Also the prompt and the settings": (True, SMALL, "right"),
}
VARIANTS = {
    "The model, but no ledger": (False, SMALL, None),
    "The model and the prompt, but no ledger": (False, SMALL, "right"),
    "The prompt, but no settings": (True, SMALL, "no settings"),
    "The prompt, and wrong settings (T = 1.2, top-p 0.5)": (True, SMALL, "wrong settings"),
    "Another answer's prompt": (True, SMALL, "wrong"),
}
NOT_PROSE = ("coding", "math")


def answers(run, setting="low"):
    return cell(run, setting, 160 if setting == "low" else 80, 400, key_kind="server", may_end=True)


@cache
def issued(made):
    with tempfile.TemporaryDirectory() as folder:
        ledger = ledger_of(Path(folder, "ledger"), made.key, LEDGER_ROWS, made.payloads)
        return IssuedNumbers([ledger], [made.key]).shortlists


def read(made, reader, lengths):
    """Each text's payload as found, from its first lengths[row] tokens."""
    with_ledger, model, prompting = reader
    sampling = SETTINGS[made.setting][1]
    stated = {
        "right": {"temperature": sampling.temperature, "top_p": sampling.top_p},
        "wrong": {"temperature": sampling.temperature, "top_p": sampling.top_p},
        "wrong settings": {"temperature": 1.2, "top_p": 0.5},
    }
    assist = model and PrefixAssist(model, **stated.get(prompting, {}))
    detector = Detector(made.key, assist=assist, issued=issued(made) if with_ledger else None)
    prompts = made.run.prompts(made.setting, made.count)
    prompts = prompts[1:] + prompts[:1] if prompting == "wrong" else prompts
    return [
        detector.detect(
            made.key.vocabulary.decode(made.ids[row][:length]), prompt=prompting and prompts[row]
        ).payload
        for row, length in lengths.items()
    ]


@cache
def found_payloads(made, reader, length=None):
    return read(made, reader, dict.fromkeys(range(made.count), length))


def recovered(made, reader, length=None):
    return np.equal(np.array(found_payloads(made, reader, length), object), made.payloads).astype(
        bool
    )


def kinds(made):
    """Each answer's kind of question, where the prompts' file names one."""
    path = made.run.chat_file
    lines = Path(path).read_text().splitlines() if path and path.endswith(".jsonl") else []
    known = {row["prompt"]: row.get("category", "all") for row in map(json.loads, lines)}
    return np.array([known.get(one, "all") for one in made.run.prompts(made.setting, made.count)])


@cache
def surprisals(made):
    """In bits, of each token under the final distribution."""

    @torch.no_grad()
    def measure_all():
        name, sampling = SETTINGS[made.setting]
        (model, tokenizer), rows = model_and_tokenizer(name), []
        for prompt, ids in zip(made.run.prompts(made.setting, made.count), made.ids, strict=True):
            stream = torch.tensor(
                [encode_prompts(tokenizer, [prompt])["input_ids"][0].tolist() + ids]
            )
            logits = model(stream[:, :-1], logits_to_keep=len(ids), use_cache=False).logits[0]
            tokens, chances = sampling.likeliest(logits)
            own = (chances * (tokens == stream[0, -len(ids) :, None])).sum(1)
            # Rounding can put a token just past the cut-off.
            least = chances.masked_fill(chances == 0, 1).amin(1)
            rows.append((-torch.maximum(own, least * (own == 0)).log2()).tolist())
        return rows

    return cached(f"surprisals/{made.fingerprint}", measure_all)


def headline(run):
    made, rows = answers(run), []
    long_prose = ~np.isin(kinds(made), NOT_PROSE) & (np.array([*map(len, made.ids)]) > START)
    for name, reader in READERS.items():
        whole = recovered(made, reader)
        prose = share(whole[long_prose]) if long_prose.any() else ""
        rows.append([name, share(whole), prose, share(recovered(made, reader, START))])
    header = "The reader has", "All answers", f"Prose over {START} tokens", f"First {START} tokens"
    found = [found_payloads(made, r, n) for r in READERS.values() for n in (None, START)]
    wrong = sum(
        p not in (None, own) for one in found for p, own in zip(one, made.payloads, strict=True)
    )
    note = (
        f"{made.count} answers, {long_prose.sum()} of them prose over {START} tokens. "
        f"{describe(made)} In these {len(found) * made.count:,} readings, "
        f"{wrong} wrong payloads were certified."
    )
    return f"{table(header, rows)}\n\n{note}"


def describe(made):
    totals, lengths = [*map(sum, surprisals(made))], [*map(len, made.ids)]
    return (
        f"The median answer has {np.median(lengths):.0f} tokens and {np.median(totals):.0f} bits "
        f"of surprisal; the mean is {sum(totals) / sum(lengths):.2f} bits a token."
    )


def variants(run):
    made = answers(run)
    rows = [
        [name, share(recovered(made, reader)), share(recovered(made, reader, START))]
        for name, reader in VARIANTS.items()
    ]
    return table(["The reader has", "All answers", f"First {START} tokens"], rows)


def by_kind(run):
    made = answers(run)
    kind, totals = kinds(made), np.array([*map(sum, surprisals(made))])
    rows = [
        [
            name,
            (chosen := kind == name).sum(),
            f"{np.median(totals[chosen]):.0f}",
            *(recovered(made, reader)[chosen].sum() for reader in READERS.values()),
        ]
        for name in sorted(set(kind))
    ]
    header = "Question", "Answers", "Median surprisal", "Key", "Ledger", "gpt2", "Model", "Prompt"
    return table(header, rows)


def by_surprisal(run):
    made, budgets = answers(run), (56, 64, 72, 80, 88, 96)
    totals = {row: np.cumsum(bits) for row, bits in enumerate(surprisals(made))}
    totals = {row: total for row, total in totals.items() if total[-1] >= budgets[-1]}
    rows = []
    for bits in budgets if totals else ():
        lengths = {row: int(np.searchsorted(total, bits)) for row, total in totals.items()}
        rows.append([bits])
        for with_ledger in (False, True):
            found = read(made, (with_ledger, SMALL, "right"), lengths)
            rows[-1].append(
                share([p == made.payloads[r] for p, r in zip(found, lengths, strict=True)])
            )
    header = "Surprisal, bits", "The model and the prompt", "Also the ledger"
    return f"{table(header, rows)}\n\nOf the {len(totals)} answers that reach {budgets[-1]} bits."


def colder(run):
    made = answers(run, "cold")
    rows = [[name, share(recovered(made, reader))] for name, reader in READERS.items()]
    note = f"{made.count} answers. {describe(made)}"
    return f"{table(['The reader has', 'All answers'], rows)}\n\n{note}"


def calibration(run):
    """What ledger rows and receipts predict, beside what the two readers then recover."""
    predicted, seen, readers = [], [], [(False, None, None), (False, SMALL, None)]
    for made, length in ((answers(run), None), (answers(run), START), (answers(run, "cold"), None)):
        tokens = [len(ids[:length]) for ids in made.ids]
        predicted += map(chances_of, [made.key] * made.count, made.evidence(length), tokens)
        seen.append(np.column_stack([recovered(made, reader, length) for reader in readers]))
    predicted, seen, rows = np.array(predicted), np.concatenate(seen), []
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.01)):
        rows.append([f"{low:g} to {min(high, 1):g}"])
        for chances, outcomes in zip(predicted.T, seen.T, strict=True):
            inside = (low <= chances) & (chances < high)
            cells = inside.any() and [f"{chances[inside].mean():.1%}", share(outcomes[inside])]
            rows[-1] += [inside.sum(), *(cells or ["", ""])]
    columns = "Texts", "Predicted", "Recovered"
    return table(
        ["Chance", *(f"{who}: {c.lower()}" for who in ("Key", "Model") for c in columns)], rows
    )


def plan_row(made, model, shown):
    """As `plan` does by default, from 200 tokens of 64 answers; against all that are so long."""
    lengths, texts = np.linspace(0, min(START, made.length), 17)[1:].astype(int), made.texts(START)
    long = [row for row, ids in enumerate(made.ids) if len(ids) >= lengths[-1]][:64]
    detector = Detector(made.key, assist=model and PrefixAssist(model))
    evidence = [evidence_by_length(detector, texts[r], made.marks[r], lengths) for r in long]
    curve = predict(made.key, 1e-6, lengths, np.array(evidence))
    for length in shown:
        reach = [row for row, ids in enumerate(made.ids) if len(ids) >= min(length, made.length)]
        found = read(made, (False, model, None), dict.fromkeys(reach, length))
        measured = share([p == made.payloads[row] for p, row in zip(found, reach, strict=True)])
        yield f"{length}: {np.interp(length, curve.lengths, curve.chances):.0%}; {measured}"


def plans(run):
    chat, base = (cell(run, name, 200, START, key_kind="server") for name in ("chat", "base"))
    cases = [
        (answers(run), None, (150, 200, 300)),
        (answers(run), SMALL, (120, 200, 300)),
        (chat, None, (60, 100, 200)),
        (base, None, (30, 40, 60)),
    ]
    rows = [
        [made.setting, "With the model" if model else "Key alone", *plan_row(made, model, shown)]
        for made, model, shown in cases
    ]
    return table(["Setting", "Reader", *["Tokens: predicted; measured"] * 3], rows)


def measure(run):
    sections = {
        "answers": headline,
        "answer variants": variants,
        "answer kinds": by_kind,
        "surprisal": by_surprisal,
        "cold": colder,
        "calibration": calibration,
        "answer plan": plans,
    }
    return {name: section(run) for name, section in sections.items()}
