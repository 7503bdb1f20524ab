"""The main server's record of what a client sent."""

import tempfile

import torch
from torch import Tensor

from healsplit_flwr.support.holding import staying
from healsplit_flwr.types import Record


class Recorder:
    """Spills smashed data to a nameless temporary file, so that a long round costs disk and not memory."""

    def __init__(self, cut_shape: tuple[int, ...]) -> None:
        self._cut_shape = cut_shape
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - `close` ends it.
        self._labels: list[Tensor] = []

    def append(self, smashed: Tensor, labels: Tensor) -> None:
        self._file.write(smashed.contiguous().numpy().data)
        self._labels.append(labels)

    def read(self) -> Record:
        """Map the file into memory. The record stays valid after `close`."""
        self._file.flush()
        # The kernel refuses a private mapping that is larger than its memory.
        values = torch.from_file(
            f"/dev/fd/{self._file.fileno()}", shared=True, size=self._file.tell() // 4, dtype=torch.float32
        )
        return Record(staying(values.view(-1, *self._cut_shape)), torch.cat(self._labels))

    def close(self) -> None:
        self._file.close()
