"""A text is stored as its UTF-8 bytes, padded with zeros. The client half has the tokenizer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.data.kinds.base import Kind

WIDTH = 1024
"""In bytes: about the 256 tokens that sentence encoders read."""


class Text(Kind):
    noun = "texts"

    def example(self, count: int) -> Tensor:
        return torch.from_numpy(as_bytes([f"An example{' again' * number}." for number in range(count)]))

    def show(self, stored: np.ndarray) -> str:
        return as_text(stored)

    def _content(self, stored: np.ndarray) -> bytes:
        return plain(as_text(stored)).encode()


def plain(text: str) -> str:
    """Without what two copies may differ in."""
    return " ".join(text.casefold().split())


def as_bytes(texts: Sequence[str]) -> np.ndarray:
    encoded = [text.replace("\0", " ").encode(errors="replace")[:WIDTH] for text in texts]
    return np.array(encoded, f"S{WIDTH}").view(np.uint8).reshape(len(texts), WIDTH)


def as_text(stored: np.ndarray) -> str:
    return stored.tobytes().rstrip(b"\0").decode(errors="ignore")
