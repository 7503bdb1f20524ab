"""Plain values that the layers pass to one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from pydantic import TypeAdapter
from torch import Tensor

Weights = dict[str, Tensor]
"""A state dict: trainable parameters, floating-point buffers and integer counters."""

Outcome = Literal["kept", "repaired", "healed", "excluded", "failed"]


@dataclass(frozen=True)
class Backbone:
    """A pretrained network without its weights."""

    config: str
    """Its architecture, as JSON."""
    digest: str
    """Names its weights."""
    cut_shape: tuple[int, ...]
    recipe: str
    """How it is fed and read, as JSON, or "" for the plain way."""


@dataclass(frozen=True)
class Task:
    """What the whole federation agrees on: the class list and how a sample becomes a tensor."""

    classes: tuple[str, ...]
    channels: int
    size: int
    mean: tuple[float, ...]
    """Per channel, for pixels scaled to [0, 1]; `std` likewise."""
    std: tuple[float, ...]
    interpolation: str = "bilinear"
    kind: str = "image"
    """The fields above describe images, and are empty for other kinds of input."""
    layout: str = ""
    """What such a kind needs to know instead, as JSON."""
    backbone: Backbone | None = None
    gray_bits: int = 0
    """A 16-bit gray image is taken to use at least so many of its bits."""

    def to_json(self) -> str:
        return TypeAdapter(Task).dump_json(self).decode()


class Samples(Protocol):
    """Labeled samples that are read a batch at a time."""

    def __len__(self) -> int: ...

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the model's inputs, such as normalized images, and int64 labels."""
        ...


class Keyed(Samples, Protocol):
    """Smashed samples, each with an opaque number that changes when the sample does."""

    @property
    def keys(self) -> Tensor: ...

    @property
    def labels(self) -> Tensor: ...


@dataclass(frozen=True)
class Deposit:
    """All samples that a client has deposited."""

    record: "Record"
    keys: Tensor
    digest: bytes


@dataclass(frozen=True)
class Record:
    """What one client sent in one round, in order: smashed data (samples, *cut) and labels (samples,)."""

    smashed: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> "Record":
        return Record(self.smashed[rows], self.labels[rows])

    @staticmethod
    def joined(parts: Sequence["Record"]) -> "Record":
        return Record(torch.cat([part.smashed for part in parts]), torch.cat([part.labels for part in parts]))


@dataclass(frozen=True)
class Verdict:
    """What became of one client's round, and why."""

    outcome: Outcome
    reason: str = ""
    flagged: tuple[int, ...] = ()
    """Rows of the client's record that the defense took out."""
    relabeled: tuple[int, ...] = ()
    """Rows that were trained on under another label than the declared one."""


SKETCH_WORDS = 5
"""A sample's sketch is so many int64. Copies agree in most bits, and the last is 1 if it shows nothing."""


@dataclass(frozen=True)
class Findings:
    """What is probably wrong with some `rows` of a client's samples, one value each."""

    rows: Tensor
    issues: Tensor
    """Places in `ISSUES`."""
    suggested: Tensor
    scores: Tensor


class ErrorRate(NamedTuple):
    """A site's estimated share of wrong labels, and its 95% interval."""

    rate: float
    low: float
    high: float


class Hooks:
    """The points at which a client can depart from honest training. This base class never does."""

    def draw(self, rows: Tensor) -> Tensor:
        """Choose the rows of the local data to train on in this epoch."""
        return rows

    def inputs(self, images: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Change a batch before the client half sees it."""
        return images, labels

    def smashed(self, smashed: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Change a batch before it is sent. The returned gradient is propagated back through the result."""
        return smashed, labels

    def weights(self, trained: Weights) -> Weights:
        """Change the client half before it is returned."""
        return trained
