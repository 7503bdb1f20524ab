"""A progress bar for work that is done once."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_LINES = 10


def tracked(steps: Sequence[T], label: str, *, shown: bool) -> Iterator[T]:
    """Without a terminal, as in a site's log, it prints a line for each tenth of long work."""
    if not shown or len(steps) < 2:
        yield from steps
        return
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True, markup=False, highlight=False, force_jupyter=False)
    if console.is_terminal:
        yield from track(steps, label, console=console)
        return
    for number, step in enumerate(steps):
        if number % -(-len(steps) // _LINES) == 0:
            console.print(f"{label}: {number / len(steps):.0%}")
        yield step
