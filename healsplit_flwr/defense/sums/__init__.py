"""Training, healing and findings from noised sums over each site's samples. docs/method.md explains it."""

from healsplit_flwr.defense.sums.combiner import EXCHANGES, Combiner, most_values
from healsplit_flwr.defense.sums.findings import Opinion, apply
from healsplit_flwr.defense.sums.forecast import Forecast, forecast
from healsplit_flwr.defense.sums.requests import Request, Statistic, shapes
from healsplit_flwr.defense.sums.summaries import summarize

__all__ = [
    "EXCHANGES",
    "Combiner",
    "Forecast",
    "Opinion",
    "Request",
    "Statistic",
    "apply",
    "forecast",
    "most_values",
    "shapes",
    "summarize",
]
