"""A sentence encoder's own way from a text to tokens, and from their vectors to one."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.hub.files import TOKENIZER, WEIGHTS, file_digest
from healsplit_flwr.models.hub.recipe import Recipe, Step


def _mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1)


_POOLS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, kept, _: _mean(tokens, kept * (kept.cumsum(1) == 1)),
    "max": lambda tokens, kept, _: tokens.masked_fill(kept == 0, -1e9).amax(1),
    "mean": lambda tokens, kept, _: _mean(tokens, kept),
    "mean_sqrt_len_tokens": lambda tokens, kept, _: _mean(tokens, kept) * kept.sum(1).sqrt(),
    "weightedmean": lambda tokens, kept, place: _mean(tokens, kept * place),
    "lasttoken": lambda tokens, kept, _: _mean(tokens, kept * (kept.cumsum(1) == kept.sum(1, keepdim=True))),
}
"""Each takes vectors (texts, tokens, width), whether each token counts, and its place from 1."""


def load_tokenizer(folder: Path, recipe: Recipe) -> Tokenizer:
    """It adds the prompt and lowers the case itself, so that an exported copy does so too."""
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    first: list[normalizers.Normalizer] = [normalizers.Prepend(recipe.prompt)] if recipe.prompt else []
    first += [normalizers.Lowercase()] if recipe.lowercase else []
    if first:
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence(first + own)
    return tokenizer


class SentencePool(nn.Module):
    """Maps tokens' vectors and their attention mask to one vector of unit length for each text."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        super().__init__()
        self.steps = nn.Sequential(*(_step(folder, step) for step in recipe.steps))
        self._modes, self._skipped = recipe.pooling, 0
        if recipe.prompt and not recipe.pools_prompt:
            tokenizer = load_tokenizer(folder, Recipe(lowercase=recipe.lowercase))
            tokenizer.no_padding()
            special = tokenizer.encode(recipe.prompt).special_tokens_mask
            self._skipped = len(special) - special[-1]

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        place = mask.cumsum(1)[..., None]
        kept = mask[..., None] * (place > self._skipped)
        pooled = torch.cat([_POOLS[mode](tokens, kept, place) for mode in self._modes], 1)
        return functional.normalize(self.steps(pooled))


class _UnitLength(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors)


def _step(folder: Path, step: Step) -> nn.Module:
    if not step.folder:
        return _UnitLength()
    if not (path := folder / step.folder / WEIGHTS).is_file() or file_digest(path) != step.digest:
        raise HealSplitError(
            f"{path} is missing or is not the run's. Use a copy of backbone/ from the run's folder."
        )
    weights = {name.removeprefix("linear."): value for name, value in load_file(path).items()}
    outputs, inputs = weights["weight"].shape
    linear = nn.Linear(inputs, outputs, bias="bias" in weights)
    linear.load_state_dict(weights)
    return nn.Sequential(linear, getattr(nn, step.activation)())
