"""What a site has spent, and the only way to spend more.

A release and its charge are one row of an SQLite file, which is on disk before the release is returned. So
no crash can lose a charge, and whoever asks for a step again gets the stored noise.
"""

import math
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from healsplit_flwr.config.privacy import Allowance, Epsilon
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy import noise
from healsplit_flwr.support.state import pack, unpack

DELTA = 1e-5
_SMALLEST_DELTA = 1e-12
_SIZE_SHARE = 0.001
"""Of a run's squared mu, for the count that opens it."""
_SMALLEST_SHARE = 1e-6
_ROUNDING = 1e-9
_WAIT_SECONDS = 600
_TABLES = """
CREATE TABLE IF NOT EXISTS runs (run TEXT PRIMARY KEY, opened TEXT, epsilon REAL, delta REAL, size INTEGER);
CREATE TABLE IF NOT EXISTS releases (run TEXT, step TEXT, share REAL, content BLOB, PRIMARY KEY (run, step));
"""

Sums = Mapping[str, tuple[Tensor, float, float]]
"""Exact sums by name, each with its sensitivity and its share of the run's squared mu."""


class OverBudget(HealSplitError):
    """It depends on no data, so a site may say it to anyone."""


class Terms(BaseModel, frozen=True):
    """What a site grants one run. All of it is public."""

    epsilon: Epsilon
    delta: float = Field(default=DELTA, ge=_SMALLEST_DELTA, le=DELTA)
    size: int = Field(default=0, ge=0, le=10**12)
    """Its samples or patients, counted with noise."""
    spent: float = Field(default=0, ge=0, le=1 + 2 * _ROUNDING)
    """The shares that have been released."""

    @property
    def mu(self) -> float:
        """What is left after the count. A release's share is of its square."""
        left = noise.mu_of(self.epsilon, self.delta) ** 2 - _size_mu(self.epsilon) ** 2
        return math.sqrt(left / (1 + 2 * _ROUNDING))

    @property
    def spent_epsilon(self) -> float:
        return noise.epsilon_of(math.sqrt(_size_mu(self.epsilon) ** 2 + self.spent * self.mu**2), self.delta)


class Account:
    """One run's part of a ledger."""

    def __init__(self, ledger: sqlite3.Connection, run: str) -> None:
        self._ledger, self._run = ledger, run

    @property
    def terms(self) -> Terms:
        query = "SELECT epsilon, delta, size, (SELECT total(share) FROM releases WHERE run = :run) FROM runs"
        row = self._ledger.execute(f"{query} WHERE run = :run", {"run": self._run}).fetchone()
        return Terms(**dict(zip(Terms.model_fields, row, strict=True)))

    def release(self, step: str, sums: Sums) -> dict[str, Tensor]:
        def draw(terms: Terms) -> dict[str, Tensor]:
            return {
                name: noise.with_noise(exact, sensitivity, terms.mu * math.sqrt(share))
                for name, (exact, sensitivity, share) in sums.items()
            }

        return dict(self._once(f"sums: {step}", [share for _, _, share in sums.values()], draw))

    def select(self, weights: Mapping[str, float], share: float) -> list[str]:
        """A run has delta for one selection, so all are one step."""

        def draw(terms: Terms) -> list[str]:
            return noise.select(weights, terms.mu * math.sqrt(share), terms.delta)

        return list(self._once("selection", [share], draw))

    def _once(self, step: str, shares: list[float], draw: Callable[[Terms], Any]) -> Any:
        key = self._run, step
        with _transaction(self._ledger):
            query = "SELECT content FROM releases WHERE run = ? AND step = ?"
            if stored := self._ledger.execute(query, key).fetchone():
                return unpack(stored[0])
            terms = self.terms
            if not (shares and all(share >= _SMALLEST_SHARE for share in shares)):
                raise OverBudget(f"Every sum needs a share of the budget of {_SMALLEST_SHARE:g} at least.")
            if terms.spent + sum(shares) > 1 + _ROUNDING:
                raise OverBudget(f"This run asks for more than its epsilon of {terms.epsilon:g} allows.")
            content = pack(draw(terms))
            self._ledger.execute("INSERT INTO releases VALUES (?, ?, ?, ?)", (*key, sum(shares), content))
        return unpack(content)


@contextmanager
def open_account(path: Path | None, run: str, allowance: Allowance, size: int) -> Iterator[Account]:
    """A new run is charged its whole epsilon at once, since it may come back for the rest at any time.

    `size` is the exact number of samples or patients. Without a `path`, nothing is kept.
    """
    with _connected(path) as ledger:
        with _transaction(ledger):
            if not _is_open(ledger, run):
                if _lacking(ledger, allowance):
                    raise OverBudget(
                        f"This site's total epsilon of {allowance.total:g} allows no further run."
                    )
                counted = noise.with_noise(torch.tensor(size), 1, _size_mu(allowance.epsilon))
                size = max(0, round(float(counted)))
                row = run, allowance.epsilon, delta_for(size), size
                ledger.execute("INSERT INTO runs VALUES (?, datetime('now'), ?, ?, ?)", row)
        yield Account(ledger, run)


def delta_for(size: int) -> float:
    """It stays below one over the size, which would allow a person's data to be published outright."""
    return max(_SMALLEST_DELTA, min(DELTA, 1 / 10 ** len(str(size))))


def simulated_ledger(run_folder: Path, shard: int) -> Path:
    (folder := run_folder / "privacy").mkdir(parents=True, exist_ok=True)
    return folder / f"{shard}.sqlite"


def lacking_total(path: Path, run: str, allowance: Allowance) -> float | None:
    """The total that `open_account` would need for this run, if the allowance is less. It charges nothing."""
    with _connected(path if path.exists() else None) as ledger:
        return None if _is_open(ledger, run) else _lacking(ledger, allowance)


def charged(path: Path) -> list[float]:
    """Each run's epsilon."""
    with _connected(path if path.exists() else None) as ledger:
        return _charged(ledger)


def _charged(ledger: sqlite3.Connection) -> list[float]:
    return [epsilon for (epsilon,) in ledger.execute("SELECT epsilon FROM runs")]


def _is_open(ledger: sqlite3.Connection, run: str) -> bool:
    return bool(ledger.execute("SELECT 1 FROM runs WHERE run = ?", (run,)).fetchone())


def _lacking(ledger: sqlite3.Connection, allowance: Allowance) -> float | None:
    needed = sum(_charged(ledger)) + allowance.epsilon
    return needed if needed > allowance.total * (1 + _ROUNDING) else None


def _size_mu(epsilon: float) -> float:
    return noise.mu_of(epsilon, DELTA) * math.sqrt(_SIZE_SHARE)


@contextmanager
def _connected(path: Path | None) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path or ":memory:", _WAIT_SECONDS, isolation_level=None)) as ledger:
            ledger.executescript(f"PRAGMA synchronous = EXTRA; {_TABLES}")
            yield ledger
    except sqlite3.Error as error:
        raise HealSplitError(
            f"The privacy ledger {path} cannot be used ({error}), so nothing is released. "
            "Make its folder writable, or restore the file."
        ) from error


@contextmanager
def _transaction(ledger: sqlite3.Connection) -> Iterator[None]:
    """Other processes wait until it ends."""
    ledger.execute("BEGIN IMMEDIATE")
    with ledger:
        yield
