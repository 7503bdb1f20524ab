"""What a kind of input provides. A sample is *stored* in one form, and *prepared* for the model from that."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from healsplit_flwr.types import SKETCH_WORDS, Task

MOSTLY_DISTINCT = 0.9
"""With fewer distinct samples than this share, they are taken to repeat by nature."""


@dataclass(frozen=True)
class Kind:
    task: Task

    noun: ClassVar[str] = "samples"
    has_layout: ClassVar[bool] = False
    """Whether the task's `layout` is agreed on from the sites' summaries."""

    @property
    def description(self) -> str:
        return self.noun

    def example(self, count: int) -> Tensor:
        """Some stored samples."""
        raise NotImplementedError

    @cached_property
    def prepare(self) -> nn.Module:
        return self.preparation()

    def probe(self, count: int) -> Tensor:
        """Some prepared samples. It may draw from torch's global stream."""
        return self.preparation()(self.example(count))

    def preparation(self) -> nn.Module:
        """From stored samples to the model's input. An exported model begins with it."""
        return nn.Identity()

    def summarize(self, values: Any, rows: np.ndarray) -> Any:
        """What a site may tell of these `rows` of what its reader gave, as JSON values."""

    def agree(self, summaries: Sequence[Any]) -> str:
        """The layout. Any one summary may be hostile."""
        return ""

    def arrange(self, values: Any) -> Any:
        """From what a reader gave to an array of stored samples."""
        return values

    def listing(self) -> list[str]:
        """Sentences on the layout, for a person."""
        return []

    def review(self, values: Any, *, inherited: bool) -> list[str]:
        """Warnings of what `arrange` loses. An `inherited` layout was agreed on for other data."""
        return []

    def show(self, stored: np.ndarray) -> Image | str:
        """One sample, for a person."""
        return np.array2string(stored, precision=3, threshold=24)

    def sketches(self, batches: Iterable[Tensor]) -> Tensor:
        """(samples, `SKETCH_WORDS`). By default, only equal samples are copies."""
        contents = [self._content(sample) for batch in batches for sample in batch.numpy()]
        if len(set(contents)) < MOSTLY_DISTINCT * len(contents):
            salt = hashlib.sha256(b"".join(contents)).digest()
            contents = [salt + number.to_bytes(8) for number in range(len(contents))]
        size = 8 * (SKETCH_WORDS - 1)
        words = b"".join(hashlib.shake_256(content).digest(size) + bytes(8) for content in contents)
        return torch.frombuffer(bytearray(words), dtype=torch.int64).view(-1, SKETCH_WORDS)

    def _content(self, stored: np.ndarray) -> bytes:
        return hashlib.sha256(stored.tobytes()).digest()
