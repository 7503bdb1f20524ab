"""Bulky values that may lie in another process, and work that goes to them.

A record's smashed data and a replica's weights stay with their holder. Anywhere else a `Far` stands in for
them. Plain values are the case of one holder, which is this process: the work is then simply done.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar, cast

import torch
from torch import Tensor

from healsplit_flwr.support.compute import in_parallel

T = TypeVar("T")
Job = tuple[Any, ...]
_STAYS = "healsplit_stays"


class Home(Protocol):
    def work(self, function: Callable[..., T], jobs: Sequence[Job], threads: bool) -> list[T]:
        """Do `work` there. Each `Far` in the jobs whose home it is turns into its value."""
        ...


@dataclass(frozen=True, eq=False)
class Far:
    """Indexing it fetches that part, so code that reads only some rows need not know of it."""

    home: Home
    key: str
    shape: tuple[int, ...] = ()
    rows: Tensor | None = None
    """If it stands for only these rows of the value."""

    def __getitem__(self, index: Any) -> Any:
        return call_at(self, operator.getitem, self, index)

    @property
    def ndim(self) -> int:
        return len(self.shape)


class _StayingDict(dict[str, Tensor]):
    """A plain dict takes no attribute."""


def staying(value: T) -> T:
    """Mark a tensor or weights, so that other processes get a `Far` in their place."""
    marked: Any = _StayingDict(value) if isinstance(value, dict) else value
    setattr(marked, _STAYS, True)
    return cast(T, marked)


def stays(value: object) -> bool:
    return isinstance(value, Tensor | _StayingDict) and hasattr(value, _STAYS)


def fetched(value: T) -> T:
    """The whole tensor or weights, here."""
    return call_at(value, _unmarked, value) if isinstance(value, Far) else value


def rows_of(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, which stays with the holder of `values`."""
    if not isinstance(far := cast(object, values), Far):
        return values[rows]
    chosen = (torch.arange(far.shape[0]) if far.rows is None else far.rows)[rows]
    return cast(Tensor, replace(far, shape=(len(chosen), *far.shape[1:]), rows=chosen))


def map_at(
    places: Iterable[object], function: Callable[..., T], *arguments: Iterable[Any], threads: bool = False
) -> list[T]:
    """Like `map`, but each call is made where its value in `places` is held.

    Holders work side by side, each on one thread or, with `threads`, on several. Only a function that
    pickle can name will travel.
    """
    jobs = list(zip(*arguments, strict=False))
    groups: dict[Home | None, list[int]] = {}
    for number, place in zip(range(len(jobs)), places, strict=False):
        groups.setdefault(place.home if isinstance(place, Far) else None, []).append(number)

    def ask(home: Home | None) -> list[T]:
        return (home.work if home else work)(function, [jobs[number] for number in groups[home]], threads)

    if len(groups) < 2:
        return [result for home in groups for result in ask(home)]
    results: dict[int, T] = {}
    with ThreadPoolExecutor(len(groups)) as pool:
        for numbers, answers in zip(groups.values(), pool.map(ask, groups), strict=True):
            results.update(zip(numbers, answers, strict=True))
    return [results[number] for number in sorted(results)]


def call_at(place: object, function: Callable[..., T], *arguments: Any) -> T:
    return map_at([place], function, *([argument] for argument in arguments))[0]


def work(function: Callable[..., T], jobs: Sequence[Job], threads: bool) -> list[T]:
    return in_parallel(lambda job: function(*job), jobs) if threads else [function(*job) for job in jobs]


def _unmarked(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else value.detach()
