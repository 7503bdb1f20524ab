"""Poison-resistant split federated learning on Flower. docs/api.md lists the public API."""

from typing import TYPE_CHECKING

from healsplit_flwr.errors import HealSplitError

__all__ = ["HealSplitError", "RunResult", "audit", "open_run", "run"]

if TYPE_CHECKING:
    from healsplit_flwr.api import RunResult, audit, open_run, run
else:
    # Every process of a run imports this package, and few of them need the API.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from healsplit_flwr import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
