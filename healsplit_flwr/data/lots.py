"""Random draws for the training samples, from which a simulation's sites and its root are made."""

import numpy as np

from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.identity import draws, ranks_within
from healsplit_flwr.support.seeding import derive_seed


def lots_for(dataset: Dataset, *seed: object) -> "Lots":
    if dataset.keys is None:
        return Lots(len(dataset.train), seed)
    return _KeyedLots(dataset.keys[dataset.train], seed)


class Lots:
    """Samples draw from one stream in turn. `rows` are places among the training samples."""

    def __init__(self, size: int, seed: tuple[object, ...]) -> None:
        self._size, self.rng = size, np.random.default_rng(derive_seed(*seed))

    def random(self) -> np.ndarray:
        return self.rng.random(self._size)

    def integers(self, low: int, high: int | np.ndarray) -> np.ndarray:
        return self.rng.integers(low, high, self._size)

    def choice(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return self.rng.choice(len(shares), len(rows), p=shares)

    def ranks(self, rows: np.ndarray) -> np.ndarray:
        return self.rng.permutation(len(rows))

    def deal(self, hands: int, first: float) -> np.ndarray:
        """Each sample's hand. They are of one size, but for the first, which is `first` times as large."""
        order, others = self.rng.permutation(self._size), hands - 1
        if first == 1 or not others:
            return order % hands
        return np.where(order < len(order) * first / (first + others), 0, 1 + order % others)


class _KeyedLots(Lots):
    """Each sample draws from its own key, so what it draws stays when others come and go."""

    def __init__(self, keys: np.ndarray, seed: tuple[object, ...]) -> None:
        super().__init__(len(keys), seed)
        self._keys, self._seed, self._turn = keys, seed, 0

    def random(self) -> np.ndarray:
        self._turn += 1
        return draws(self._keys, *self._seed, self._turn)

    def integers(self, low: int, high: int | np.ndarray) -> np.ndarray:
        return low + (self.random() * (high - low)).astype(np.int64)

    def choice(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return shares.cumsum()[:-1].searchsorted(draws(self._keys[rows], *self._seed), "right")

    def ranks(self, rows: np.ndarray) -> np.ndarray:
        return draws(self._keys[rows], *self._seed).argsort(kind="stable").argsort()

    def deal(self, hands: int, first: float) -> np.ndarray:
        """The sizes vary by chance. A hand with less than half of its share is filled up from the others."""
        shares = np.array([first, *[1] * (hands - 1)]) / (first + hands - 1)
        owners, order = self.choice(np.arange(self._size), shares), self.random()
        least = np.maximum(shares * self._size // 2, 1).astype(np.int64)
        needy = np.repeat(np.arange(hands), (least - np.bincount(owners, minlength=hands)).clip(0))
        spare = np.flatnonzero(ranks_within(owners, order) >= least[owners])
        moved = spare[order[spare].argsort(kind="stable")][: len(needy)]
        owners[moved] = needy[: len(moved)]
        return owners
