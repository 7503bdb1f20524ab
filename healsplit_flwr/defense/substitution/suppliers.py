"""Where substitutes come from. The paper's are in `generative`; here are the control's and a plug-in's."""

import copy
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor, nn

from healsplit_flwr.defense.plugins import Healer, running
from healsplit_flwr.defense.substitution.examples import Examples
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Record


@dataclass(frozen=True, kw_only=True)
class Supply:
    """One round's substitutes. These are the trusted clients' own samples, drawn again."""

    clean: Record
    trained: bool = False
    """Whether the supplier's networks changed for this round."""
    metrics: dict[str, float] = field(default_factory=dict)

    def draw(self, flagged: Record, labels: Tensor, rng: torch.Generator) -> tuple[Record, int]:
        """Return substitutes for `flagged`, ideally under `labels`, and how many were tried."""
        return Record(self.examples(labels, rng), labels), len(labels)

    def examples(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        rows = torch.multinomial((self.clean.labels == labels[:, None]).float(), 1, generator=rng)[:, 0]
        return self.clean.smashed[rows]


class Supplier(Protocol):
    def prepare(self, examples: Examples, server_half: nn.Module, *, now: int, seed: int) -> Supply: ...


class Resampler:
    def prepare(self, examples: Examples, server_half: nn.Module, *, now: int, seed: int) -> Supply:
        return Supply(clean=examples.clean())


@dataclass(frozen=True)
class PluginSupplier:
    healer: Healer
    classes: int

    def prepare(self, examples: Examples, server_half: nn.Module, *, now: int, seed: int) -> Supply:
        return _PluginSupply(clean=examples.clean(), supplier=self, server_half=copy.deepcopy(server_half))


@dataclass(frozen=True, kw_only=True)
class _PluginSupply(Supply):
    supplier: PluginSupplier
    server_half: nn.Module

    def draw(self, flagged: Record, labels: Tensor, rng: torch.Generator) -> tuple[Record, int]:
        healer, classes = self.supplier.healer, self.supplier.classes
        with running(healer, seed=rng.initial_seed()):
            made = healer.heal(flagged, self.clean, self.server_half)
            fits = (
                isinstance(made, Record)
                and len(made) <= len(flagged)
                and made.smashed.shape == (len(made), *flagged.smashed.shape[1:])
                and made.labels.shape == (len(made),)
                and made.labels.dtype == torch.int64
                and bool(((made.labels >= 0) & (made.labels < classes)).all())
            )
        if not fits:
            raise HealSplitError(
                f"{type(healer).__name__}.heal must return a Record of at most {len(flagged)} samples of "
                f"shape {tuple(flagged.smashed.shape[1:])}, with int64 labels from 0 to {classes - 1}."
            )
        return Record(made.smashed.detach().float().cpu(), made.labels.cpu()), len(made)
