"""Finished replicas on disk, so that memory follows the clients that train at once."""

import tempfile

from safetensors.torch import load_file, save

from healsplit_flwr.support.holding import staying
from healsplit_flwr.types import Weights


def spilled(weights: Weights) -> Weights:
    """The same weights, mapped from a nameless file. It is gone with them, even after `kill -9`."""
    with tempfile.TemporaryFile() as file:
        # Copies, because safetensors refuses tied and strided tensors.
        file.write(save({name: value.contiguous().clone() for name, value in weights.items()}))
        file.flush()
        return staying(load_file(f"/dev/fd/{file.fileno()}"))
