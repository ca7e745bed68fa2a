"""What `--covert-floor` buys in recovery, and costs on questions with one right answer."""

import random
import re

import numpy as np

from covert_logits_hf.sampling import Sampling, sample
from covert_logits_hf.survey import survey

from .answers import READERS, answers, recovered
from .cache import cached
from .report import mean, share, table
from .setup import SETTINGS, SMALL, key_for, model_and_tokenizer

FLOORS = {
    "temperature=0.4,top_p=0.9": "cold",
    "temperature=0.7,top_p=0.9": "low",
    "temperature=1,top_p=1": "chat",
}
GOODS = "apples", "bolts", "candles", "drums", "easels", "forks", "gloves", "hooks", "inks", "jars"
ANSWER_TOKENS, BATCH = 5, 100


# Each task gives a question, the opening of its answer, and the number that should follow.
def addition(rng):
    first, second = rng.randrange(10, 50), rng.randrange(2, 50)
    return f"What is {first} + {second}?", f"{first} + {second} =", first + second


def look_up(rng):
    stock = dict(zip(rng.sample(GOODS, 3), rng.sample(range(10, 100), 3), strict=True))
    listed, asked = ", ".join(f"{n} {name}" for name, n in stock.items()), rng.choice(list(stock))
    question = f"A shop has {listed}. How many {asked} does it have?"
    return question, f"The number of {asked} in the shop is", stock[asked]


def replies(questions, setting, seed):
    model, tokenizer = model_and_tokenizer(SMALL)
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": opening}]
        for question, opening, _ in questions
    ]
    prompts = tokenizer.apply_chat_template(chats, continue_final_message=True, tokenize=False)
    inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    if setting is None:
        steps = sample(model, inputs, ANSWER_TOKENS, Sampling(top_k=1), may_end=True)
        ids = np.stack([step.picked for step in steps], axis=1).tolist()
    else:
        key, payloads = key_for(setting, kind="server"), range(seed, seed + len(prompts))
        sampling = SETTINGS[setting][1]
        ids = survey(model, inputs, key, payloads, ANSWER_TOKENS, sampling, may_end=True).ids
    end = tokenizer.eos_token_id
    return [tokenizer.decode(row[: [*row, end].index(end)]) for row in ids]


def right(task, count, setting):
    questions = [task(random.Random(row)) for row in range(count)]

    def generate():
        starts = range(0, count, BATCH)
        return [text for i in starts for text in replies(questions[i : i + BATCH], setting, i)]

    texts = cached(f"texts/floor-{task.__name__}-{count}-{setting}", generate)
    pairs = zip(texts, questions, strict=True)
    return np.array([re.findall(r"\d+", text)[:1] == [str(number)] for text, (*_, number) in pairs])


def measure(run):
    count, tasks = run.count(300), (addition, look_up)
    greedy = [right(task, count, None) for task in tasks]
    rows = [["None: greedy, unmarked", "0", "0", "0", *map(share, greedy), ""]]
    readers = [reader for reader in READERS.values() if reader[0] and reader[1] in (None, SMALL)]
    for floor, setting in FLOORS.items():
        found = [share(recovered(answers(run, setting), reader)) for reader in readers]
        scores = [right(task, count, setting) for task in tasks]
        change = 100.0 * np.concatenate(scores) - 100.0 * np.concatenate(greedy)
        rows.append([f"`{floor}`", *found, *map(share, scores), mean(change, 1)])
    header = (
        "Floor", "Traced: key and ledger", "Also the model", "Also the prompt",
        "Right: sums", "Right: look-ups", "Both, points against greedy",
    )  # fmt: skip
    return {"floors": table(header, rows)}
