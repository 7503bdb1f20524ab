"""What the steps of a dry run share."""

from collections.abc import Iterator
from contextlib import contextmanager

from healsplit_flwr.coordinator.model import InitialModel
from healsplit_flwr.errors import HealSplitError, last_line


@contextmanager
def stage(start: InitialModel, doing: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A user's code can raise anything.
        cause = last_line(str(error)[:10_000].partition("\n")[0]).rstrip(".") or type(error).__name__
        raise HealSplitError(f"The model {start.settings.model} fails {doing}: {cause}. {remedy}") from error
