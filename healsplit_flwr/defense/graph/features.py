"""The space in which samples are compared: their smashed data beside what the server half makes of it."""

import threading
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.aggregation.weights import median
from healsplit_flwr.models.base import OFF_TRUNK, TRUNK_END, evaluating
from healsplit_flwr.support.compute import in_parallel
from healsplit_flwr.support.seeds import generator, seeded

MAX_WIDTH = 1024
_AXES = 126
_AXIS_SAMPLES = 1100
_BATCH = 128
_FEWEST_POSITIONS = 16
_HOOKING = threading.Lock()
"""torch numbers hooks with an unlocked counter, so two threads could get the same number."""


def trunk_features(server_half: nn.Module, smashed: Tensor) -> Tensor:
    """The input of the last linear layer that runs, or the logits if none does: (samples, features).

    Several threads may read one half at once, if it is in eval mode.
    """
    latest = threading.local()

    def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        latest.features = inputs[0]

    @torch.no_grad()
    def read(batch: Tensor) -> Tensor:
        rows = max(2, len(batch))  # A half may itself double a single sample, which would show in the hook.
        logits = server_half(batch.expand(rows, *batch.shape[1:]).clone())
        return getattr(latest, "features", logits).reshape(rows, -1)[: len(batch)].cpu()

    linear = [layer for layer in server_half.modules() if isinstance(layer, nn.Linear)]
    linear = [layer for layer in linear if not getattr(layer, OFF_TRUNK, False)]
    ends = [layer for layer in linear if getattr(layer, TRUNK_END, False)] or linear
    with _HOOKING:
        hooks = [layer.register_forward_pre_hook(note) for layer in ends]
    try:
        with evaluating(server_half):
            return torch.cat(in_parallel(read, smashed.split(_BATCH))).nan_to_num(0, 0, 0)
    finally:
        for hook in hooks:
            hook.remove()


def raw_view(smashed: Tensor, seed: int) -> Tensor:
    """Smashed data without each channel's level and contrast: (samples, at most `MAX_WIDTH`)."""
    return torch.cat([narrowed(_standardize(batch), seed) for batch in smashed.split(_BATCH)])


class Space(Protocol):
    """Fitted to the pool's smashed data, it gives any smashed data features of about unit length."""

    pool: Tensor

    def __call__(self, smashed: Tensor) -> Tensor: ...


class JointSpace:
    """A sample's smashed data beside the server half's features of it. Both weigh the same."""

    def __init__(self, pool: Tensor, server_half: nn.Module, *, seed: int) -> None:
        self._server_half, self._seed = server_half, seed
        views = self._views(pool)
        # Without centering, a few samples near the mean would be everybody's nearest neighbors.
        self._centers = [view.mean(0) for view in views]
        self.pool = self._joined(views)

    def __call__(self, smashed: Tensor) -> Tensor:
        return self._joined(self._views(smashed))

    def _views(self, smashed: Tensor) -> list[Tensor]:
        raw = raw_view(smashed, self._seed)
        deep = narrowed(trunk_features(self._server_half, smashed), self._seed)
        return [functional.normalize(raw), functional.normalize(deep)]

    def _joined(self, views: list[Tensor]) -> Tensor:
        pairs = zip(views, self._centers, strict=True)
        return torch.cat([functional.normalize(view - center) for view, center in pairs], dim=1) / 2**0.5


class RawSpace:
    """The paper's space: smashed data as it is. Shifting and scaling it changes no neighbor."""

    def __init__(self, pool: Tensor, server_half: nn.Module, *, seed: int) -> None:
        self._seed, flat = seed, narrowed(pool.flatten(1), seed)
        self._center = median(flat)
        self._scale = (flat - self._center).norm(dim=1).median().clamp_min(1e-12)
        self.pool = self(pool)

    def __call__(self, smashed: Tensor) -> Tensor:
        return (narrowed(smashed.flatten(1), self._seed) - self._center) / self._scale


class Shortener:
    """Speeds up the neighbor search by keeping the pool's leading directions and only the length of the rest.

    A query and a point carry that length on different axes, as if their remainders were unrelated. Noise thus
    stays as far from everything as it was.
    """

    def __init__(self, pool: Tensor) -> None:
        sample = pool[:: len(pool) // _AXIS_SAMPLES + 1]
        with seeded("axes"):
            self._axes = torch.svd_lowrank(sample, q=min(_AXES, *sample.shape), niter=1)[2]

    def queries(self, features: Tensor) -> Tensor:
        kept = features @ self._axes
        rest = (
            (features.square().sum(1, keepdim=True) - kept.square().sum(1, keepdim=True)).clamp_min(0).sqrt()
        )
        return torch.cat([kept, rest, torch.zeros_like(rest)], dim=1)

    def points(self, features: Tensor) -> Tensor:
        short = self.queries(features)
        return torch.cat([short[:, :-2], short[:, -2:].flip(1)], dim=1)


def _standardize(smashed: Tensor) -> Tensor:
    """Remove each channel's level and contrast, in which honest sites differ."""
    if smashed.ndim < 3 or smashed[0, 0].numel() < _FEWEST_POSITIONS:
        return smashed.flatten(1)
    channels = smashed.flatten(2)
    return functional.normalize(channels - channels.mean(2, keepdim=True), dim=2).flatten(1)


def narrowed(rows: Tensor, seed: int) -> Tensor:
    """Fold wide rows with random signs. Unlike pooling, this keeps distances and does not hide noise."""
    width = rows.shape[1]
    if width <= MAX_WIDTH:
        return rows
    signs = torch.randint(2, (width,), generator=generator(seed, "sketch")) * 2.0 - 1
    return functional.pad(rows * signs, (0, -width % MAX_WIDTH)).view(len(rows), -1, MAX_WIDTH).sum(1)
