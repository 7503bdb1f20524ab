"""Independent random streams, named by purpose, so that no result depends on the order of events."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from healsplit_flwr.support.seeding import derive_seed

__all__ = ["derive_seed", "generator", "random_state", "seeded"]

_GLOBAL_STREAM = threading.RLock()


def generator(*parts: object) -> torch.Generator:
    """Return a CPU generator seeded by `derive_seed`."""
    return torch.Generator().manual_seed(derive_seed(*parts))


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Borrow torch's global stream, which initializers and dropout use, for one thread at a time."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with _GLOBAL_STREAM, torch.random.fork_rng(devices=gpus):
        for stream in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            stream.manual_seed(derive_seed(*parts))
        yield


def random_state(device: str) -> torch.Tensor:
    """Changes whenever a module on `device` draws from a global stream. A GPU has its own."""
    state = torch.get_rng_state()
    return torch.cat([state, torch.cuda.get_rng_state()]) if device == "cuda" else state
