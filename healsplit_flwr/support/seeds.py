"""Independent random streams, named by purpose, so that no result depends on the order of events."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from healsplit_flwr.support.seeding import derive_seed

__all__ = ["derive_seed", "generator", "seeded"]

_GLOBAL_STREAM = threading.RLock()


def generator(*parts: object) -> torch.Generator:
    """Return a CPU generator seeded by `derive_seed`."""
    return torch.Generator().manual_seed(derive_seed(*parts))


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Borrow torch's global stream, which initializers and dropout use, for one thread at a time."""
    with _GLOBAL_STREAM, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*parts))
        yield
