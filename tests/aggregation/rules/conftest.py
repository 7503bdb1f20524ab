import numpy as np
import pytest

from healsplit_flwr.aggregation.rules import Updates


@pytest.fixture
def make_updates():
    """Wrap rows as read-only updates from the clients c00, c01 and so on."""

    def make(vectors, counts=None, reference=None, dtype=np.float64):
        arrays = [np.array(vectors, dtype), np.array([1] * len(vectors) if counts is None else counts)]
        if reference is not None:
            arrays.append(np.array(reference, dtype))
        for array in arrays:
            array.setflags(write=False)
        return Updates(tuple(f"c{row:02}" for row in range(len(vectors))), *arrays)

    return make


@pytest.fixture
def random_updates(make_updates):
    """Updates that share a direction and differ in size, with sample counts and a reference."""

    def make(seed, clients=11, size=40, dtype=np.float64):
        random = np.random.default_rng(seed)
        common = random.normal(size=size)
        vectors = 0.3 * common + random.normal(size=(clients, size)) * random.uniform(0.5, 2, (clients, 1))
        return make_updates(vectors, random.integers(1, 100, clients), common, dtype)

    return make
