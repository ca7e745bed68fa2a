"""Train a lookahead head on a model's own samples."""

import hashlib
import json
import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from covert_logits import CovertLogitsError
from covert_logits.lookahead.head import FINGERPRINT_TOKENS, Head, HeadShape

from .sampling import Sampling, encode_prompts, sample

TARGETS = 8  # likeliest tokens kept as each position's target
HELD_OUT_EVERY = 10
MAX_PROMPT_TOKENS = 512
CHECKPOINT_EVERY = 100


@dataclass(frozen=True)
class Recipe:
    tokens: int = 600_000
    epochs: int = 4
    length: int = 192
    sample_batch: int = 128
    train_batch: int = 6
    shortlist: int = 8192
    width: int = 512
    learning_rate: float = 1.5e-3
    seed: int = 0
    sampling: Sampling = field(default_factory=lambda: Sampling(temperature=0.8, top_p=0.95))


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
    training = [prompt for i, prompt in enumerate(prompts) if i % HELD_OUT_EVERY]
    data = _samples(model, tokenizer, training, rows, recipe, folder / "train")
    held_rows = min(recipe.sample_batch, max(4, rows // 20))
    held_out = _samples(
        model, tokenizer, prompts[::HELD_OUT_EVERY], held_rows, recipe, folder / "held"
    )
    head = _new_head(model, data, recipe).to(model.device)
    _fit(head, data, recipe, folder / "checkpoint.pt")
    report = _calibrate(head, held_out, recipe)
    head.save(path)
    shutil.rmtree(folder)
    return report


def _samples(
    model: Any, tokenizer: Any, prompts: list[str], rows: int, recipe: Recipe, stem: Path
) -> dict[str, Tensor]:
    """[rows, length, ...] tensors. Each batch is a file, so an interrupted run loses one."""
    # Prompts of like length waste little on padding.
    chosen = sorted((prompts[row % len(prompts)] for row in range(rows)), key=len)
    shards = []
    for first in tqdm(range(0, rows, recipe.sample_batch), f"Sampling ({stem.name})", disable=None):
        file = Path(f"{stem}-{first}.pt")
        if not file.exists():
            torch.manual_seed(recipe.seed + first)
            inputs = encode_prompts(
                tokenizer, chosen[first : first + recipe.sample_batch], model.device
            )
            steps = [
                {
                    "hidden": step.hidden.to("cpu", torch.bfloat16, copy=True),
                    "picked": step.picked.cpu(),
                    "tokens": step.tokens[:, :TARGETS].cpu(),
                    "probabilities": step.probabilities[:, :TARGETS].cpu(),
                }
                for step in sample(model, inputs, recipe.length, recipe.sampling)
            ]
            _save({name: torch.stack([s[name] for s in steps], dim=1) for name in steps[0]}, file)
        shards.append(torch.load(file, mmap=True))
    return {name: torch.cat([shard[name] for shard in shards]) for name in shards[0]}


@torch.no_grad()
def _new_head(model: Any, data: dict[str, Tensor], recipe: Recipe) -> Head:
    embedding, output = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    vocab_size, hidden_size = output.shape
    mass = torch.bincount(data["tokens"].flatten(), data["probabilities"].flatten(), vocab_size)
    shortlist = mass.topk(min(recipe.shortlist, vocab_size)).indices
    torch.manual_seed(recipe.seed)
    name = model.config.name_or_path
    head = Head(HeadShape(name, vocab_size, hidden_size, len(shortlist), recipe.width))
    head.token_of.copy_(shortlist)
    head.row_of.fill_(len(shortlist))[shortlist] = torch.arange(len(shortlist))
    head.fingerprint.copy_(embedding[:FINGERPRINT_TOKENS])
    states = data["hidden"][:: max(1, len(data["hidden"]) // 128)].flatten(0, 1).float()
    head.center.copy_(states.mean(0))
    head.scale.copy_(states.std(0) + 1e-6)
    head.unembedding.copy_(output[shortlist])
    # A first position's state is unlike all others, so each token follows a common one.
    pairs = torch.stack([shortlist[:1].expand_as(shortlist), shortlist], dim=1).to(model.device)
    after = [model.get_decoder()(part).last_hidden_state[:, 1] for part in pairs.split(512)]
    features = torch.cat([embedding[shortlist], torch.cat(after)], dim=1).float()
    head.features[:-1] = (features - features.mean(0)) / (features.std(0) + 1e-6)
    return head


def _logits(head: Head, batch: dict[str, Tensor]) -> Tensor:
    """Predictions for every position but the first."""
    hidden = batch["hidden"].float()
    position = torch.arange(hidden.shape[1] - 1, device=hidden.device)
    with torch.autocast(hidden.device.type, torch.bfloat16):
        encoded = head.encode(hidden[:, :-1], batch["picked"][:, :-1])
        ages = (position[:, None] - position)[None].float()
        return head.forward(encoded, head.memories(encoded, hidden[:, 1:]), ages)


def _loss(head: Head, logits: Tensor, batch: dict[str, Tensor]) -> Tensor:
    rows = head.row_of[batch["tokens"][:, 1:]]
    targets = batch["probabilities"][:, 1:] * (rows < head.shape.shortlist)
    # Lookahead only matters after a real choice.
    importance = 1.2 - batch["probabilities"][:, :-1, :1]
    log_p = logits.log_softmax(2).gather(2, rows.clamp(max=head.shape.shortlist - 1))
    return -(importance * targets * log_p).sum() / importance.sum()


def _fit(head: Head, data: dict[str, Tensor], recipe: Recipe, checkpoint: Path) -> None:
    order = torch.Generator().manual_seed(recipe.seed)
    rows = torch.cat(
        [torch.randperm(len(data["hidden"]), generator=order) for _ in range(recipe.epochs)]
    )
    batches = rows.split(recipe.train_batch)
    optimizer = torch.optim.AdamW(
        head.parameters(), betas=(0.9, 0.98), weight_decay=0.1, fused=True
    )
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        head.load_state_dict(saved["head"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["done"]
    progress = tqdm(batches[done:], "Training", initial=done, total=len(batches), disable=None)
    for step, chosen in enumerate(progress, start=done + 1):
        share = step / (len(batches) + 1)
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * min(
            share / 0.03, 1, (1 - share) / 0.7
        )
        batch = {name: values[chosen].to(head.center.device) for name, values in data.items()}
        loss = _loss(head, _logits(head, batch), batch)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
        if step % CHECKPOINT_EVERY == 0:
            state = {"head": head.state_dict(), "optimizer": optimizer.state_dict(), "done": step}
            _save(state, checkpoint)


@torch.no_grad()
def _calibrate(head: Head, data: dict[str, Tensor], recipe: Recipe) -> dict[str, float]:
    factors = torch.logspace(math.log10(0.5), math.log10(1.6), 16)
    losses, hits = torch.zeros(len(factors)), []
    for chosen in torch.arange(len(data["hidden"])).split(recipe.train_batch):
        batch = {name: values[chosen].to(head.center.device) for name, values in data.items()}
        logits = _logits(head, batch).float()
        losses += torch.stack([_loss(head, logits * factor, batch) for factor in factors]).cpu()
        hits.append(head.token_of[logits.argmax(2)] == batch["tokens"][:, 1:, 0])
    # Users divide by their own temperature.
    head.sharpness.fill_(factors[losses.argmin()] * recipe.sampling.temperature)
    return {"top_1": torch.cat(hits).float().mean().item(), "loss": losses.min().item() / len(hits)}


def _save(value: Any, path: Path) -> None:
    partial = path.with_suffix(".partial")
    torch.save(value, partial)
    partial.replace(path)
