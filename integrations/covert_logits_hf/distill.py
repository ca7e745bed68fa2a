"""Train a lookahead head on a model's own samples."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from covert_logits import CovertLogitsError
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.heads.parts import HeadShape

from .lessons import Lessons, most_useful, take_lessons
from .muon import Muon
from .questions import invent_questions
from .sampling import Sampling
from .trainee import Trainee, token_features

TARGETS = 12  # likeliest tokens kept as each lesson's target
HELD_OUT_EVERY, HELD_OUT_ROWS = 10, 32
USES_OF_A_PROMPT = 2
MAX_PROMPT_TOKENS = 512
CHECKPOINT_EVERY = 100
HEAD_WIDTH, MEMORY = 64, 256


@dataclass(frozen=True)
class Recipe:
    tokens: int = 200_000
    epochs: int = 5
    length: int = 128
    sample_batch: int = 128
    train_batch: int = 8
    shortlist: int = 4096
    width: int = 384
    learning_rate: float = 3e-3
    weight_decay: float = 0.2
    seed: int = 0
    sampling: Sampling = field(default_factory=lambda: Sampling(temperature=0.75, top_k=20))


def train_heads(
    model: Any, tokenizer: Any, prompts: Sequence[str], path: Path, recipe: Recipe
) -> dict[str, float]:
    """Write heads to `path` and return held-out figures. Run it again to resume."""
    if path.exists():
        raise CovertLogitsError(f"{path} exists; choose another output file.")
    prompts = [p for p in dict.fromkeys(prompts) if len(tokenizer.tokenize(p)) <= MAX_PROMPT_TOKENS]
    if len(prompts) < 2:
        raise CovertLogitsError(
            f"Training needs two prompts of at most {MAX_PROMPT_TOKENS} tokens."
        )
    job = json.dumps([model.config.name_or_path, asdict(recipe), prompts]).encode()
    folder = Path(f"{path}.{hashlib.sha256(job).hexdigest()[:8]}.work")
    folder.mkdir(exist_ok=True)
    rows = -(-recipe.tokens // recipe.length)
    given = [prompt for i, prompt in enumerate(prompts) if i % HELD_OUT_EVERY]
    training = _training_prompts(model, tokenizer, given, rows, recipe, folder)
    data = _lessons(model, tokenizer, training, rows, recipe, folder / "train")
    held_rows = min(HELD_OUT_ROWS, max(4, rows // 20))
    held_out = _lessons(
        model, tokenizer, prompts[::HELD_OUT_EVERY], held_rows, recipe, folder / "held"
    )
    trainee = _new_trainee(model, data, recipe, folder / "features.pt").to(model.device)
    _fit(trainee, data, recipe, folder / "checkpoint.pt")
    factor, report = _calibrate(trainee.eval(), held_out, recipe)
    head = Head(trainee.cpu().finished())
    head.sharpness.fill_(factor * recipe.sampling.temperature)  # users divide by their own
    head.save(path)
    shutil.rmtree(folder)
    return report


def _training_prompts(
    model: Any, tokenizer: Any, given: list[str], rows: int, recipe: Recipe, folder: Path
) -> list[str]:
    """The given prompts, and where they would repeat too often, the model's own."""
    prompts = given * USES_OF_A_PROMPT
    missing = rows - len(prompts) if tokenizer.chat_template else 0
    for first in tqdm(range(0, missing, recipe.sample_batch), "Writing prompts", disable=None):
        torch.manual_seed(recipe.seed + first)
        invent = partial(invent_questions, model, tokenizer, recipe.sample_batch)
        prompts += _kept(folder / f"questions-{first}.pt", invent)
    return prompts


def _lessons(
    model: Any, tokenizer: Any, prompts: list[str], rows: int, recipe: Recipe, stem: Path
) -> Lessons:
    """Each batch is a file, so an interrupted run loses one."""
    # Prompts of like length waste little on padding.
    chosen = sorted((prompts[row % len(prompts)] for row in range(rows)), key=len)
    shards = []
    for first in tqdm(range(0, rows, recipe.sample_batch), f"Sampling ({stem.name})", disable=None):
        torch.manual_seed(recipe.seed + first)
        batch = chosen[first : first + recipe.sample_batch]
        take = partial(take_lessons, model, tokenizer, batch, recipe.length, recipe.sampling)
        shards.append(_kept(Path(f"{stem}-{first}.pt"), take))
    return most_useful({name: torch.cat([shard[name] for shard in shards]) for name in shards[0]})


def _kept(file: Path, make: Callable[[], Any]) -> Any:
    if not file.exists():
        _save(make(), file)
    return torch.load(file, mmap=True)


def _new_trainee(model: Any, data: Lessons, recipe: Recipe, features_file: Path) -> Trainee:
    unembedding = model.get_output_embeddings().weight.detach()
    vocab_size, hidden_size = unembedding.shape
    mass = torch.bincount(data["tokens"].flatten(), data["probabilities"].flatten(), vocab_size)
    features = _kept(features_file, partial(token_features, model, int(mass.argmax())))
    sizes = min(recipe.shortlist, vocab_size), recipe.width, max(2, recipe.width // HEAD_WIDTH)
    shape = HeadShape(model.config.name_or_path, vocab_size, hidden_size, *sizes, MEMORY)
    torch.manual_seed(recipe.seed)
    return Trainee(shape, features, unembedding, mass, data)


def _batch(data: Lessons, chosen: Tensor, trainee: Trainee) -> Lessons:
    return {name: values[chosen].to(trainee.center.device) for name, values in data.items()}


def _loss(trainee: Trainee, logits: Tensor, rows: Tensor, batch: Lessons) -> Tensor:
    """Cross-entropy, where a token's probability adds up over the shortlist and its copies."""
    log_p, common = logits.log_softmax(2, dtype=torch.float32), trainee.shape.shortlist
    wanted = trainee.row_of[batch["tokens"][..., :TARGETS]]
    listed = log_p.gather(2, wanted.clamp(max=common - 1)).exp() * (wanted < common)
    copied = (wanted[..., None] == rows[:, None, None, 1:]) * log_p[:, :, None, common:].exp()
    targets = batch["importance"][..., None] * batch["probabilities"][..., :TARGETS]
    return -(targets * (listed + copied.sum(3) + 1e-7).log()).sum() / (targets.sum() + 1e-9)


def _batches(data: Lessons, recipe: Recipe) -> list[Tensor]:
    """Prompts of roughly like length share one."""
    order, batches = torch.Generator().manual_seed(recipe.seed), []
    lengths = (data["prompt"] >= 0).sum(1).log()
    for _ in range(recipe.epochs):
        noise = 0.2 * torch.randn(len(lengths), generator=order)
        alike = (lengths + noise).argsort().split(recipe.train_batch)
        batches += [alike[i] for i in torch.randperm(len(alike), generator=order)]
    return batches


def _fit(trainee: Trainee, data: Lessons, recipe: Recipe, checkpoint: Path) -> None:
    parameters, batches = dict(trainee.named_parameters()), _batches(data, recipe)
    matrices = [layer.weight for layer in trainee.modules() if isinstance(layer, torch.nn.Linear)]
    others = [one for one in parameters.values() if not any(one is matrix for matrix in matrices)]
    optimizers = Muon(matrices, recipe.weight_decay), torch.optim.Adam(others, betas=(0.9, 0.98))
    done = 0
    if checkpoint.exists():
        done, weights, states = torch.load(checkpoint)
        trainee.load_state_dict(weights, strict=False)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
    progress = tqdm(batches[done:], "Training", initial=done, total=len(batches), disable=None)
    for step, chosen in enumerate(progress, start=done + 1):
        torch.manual_seed(recipe.seed + step)
        batch = _batch(data, chosen, trainee)
        loss = _loss(trainee, *trainee.logits_and_rows(batch), batch)
        trainee.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainee.parameters(), 1.0)
        share = step / (len(batches) + 1)
        rate = recipe.learning_rate * min(share / 0.03, 1, (1 - share) / 0.7)
        for optimizer, factor in zip(optimizers, (1, 3), strict=True):
            optimizer.param_groups[0]["lr"] = rate * factor
            optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
        if step % CHECKPOINT_EVERY == 0:
            _save((step, parameters, [one.state_dict() for one in optimizers]), checkpoint)


@torch.no_grad()
def _calibrate(trainee: Trainee, data: Lessons, recipe: Recipe) -> tuple[float, dict[str, float]]:
    """The best factor for the logits, and the figures with it."""
    factors = torch.logspace(math.log10(0.5), math.log10(1.6), 16)
    losses, hits = torch.zeros(len(factors)), []
    for chosen in torch.arange(len(data["hidden"])).split(recipe.train_batch):
        batch = _batch(data, chosen, trainee)
        logits, rows = trainee.logits_and_rows(batch)
        losses += torch.stack([_loss(trainee, logits * one, rows, batch) for one in factors]).cpu()
        guesses, _ = trainee.likeliest(logits.float().softmax(2), rows)
        hits.append((guesses[..., 0] == batch["tokens"][..., 0]).cpu())
    top_1 = (torch.cat(hits) * data["importance"]).sum() / (data["importance"].sum() + 1e-9)
    report = {"top_1": top_1.item(), "loss": losses.min().item() / len(hits)}
    return factors[losses.argmin()].item(), report


def _save(value: Any, path: Path) -> None:
    unfinished = path.with_suffix(".partial")
    torch.save(value, unfinished)
    unfinished.replace(path)
