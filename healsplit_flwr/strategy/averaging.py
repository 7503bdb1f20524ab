"""FedAvg and the oracle. The main server averages its replicas where they are, so none has to travel."""

from collections.abc import Callable, Collection, Mapping

from healsplit_flwr.aggregation.weights import WeightLayout, prefixed
from healsplit_flwr.strategy.base import SplitStrategy
from healsplit_flwr.strategy.federation import CLIENT, SERVER, Federation
from healsplit_flwr.strategy.replies import Finisher
from healsplit_flwr.transport import channel
from healsplit_flwr.types import Verdict, Weights


def plain_average(
    federation: Federation,
    start: Weights,
    finishers: Mapping[str, Finisher],
    *,
    refit: bool = False,
    solve: bool = False,
) -> Weights:
    federation.control.average(list(finishers), refit=refit, solve=solve)
    ordered = [finishers[name] for name in sorted(finishers)]
    client_half = WeightLayout.of(federation.halves.client).mean(
        [finisher.client_half for finisher in ordered], [finisher.samples for finisher in ordered]
    )
    return (
        start | prefixed(client_half, CLIENT) | prefixed(federation.control.get(channel.SERVER_HALF), SERVER)
    )


class Averaging(SplitStrategy):
    """Given `attackers`, it is the oracle: the control that is told who attacks, and averages the others."""

    _solves = False

    def __init__(
        self, federation: Federation, attackers: Callable[[int], Collection[str]] = lambda _: ()
    ) -> None:
        super().__init__(federation)
        self._attackers = attackers

    def combine(self, server_round: int, start: Weights, finishers: dict[str, Finisher]) -> Weights:
        attackers = self._attackers(server_round)
        honest = {name: finisher for name, finisher in finishers.items() if name not in attackers}
        for name in finishers:
            self.report.verdicts[name] = (
                Verdict("kept") if name in honest else Verdict("excluded", "the oracle knows that it attacks")
            )
        return (
            plain_average(self.federation, start, honest, refit=self.records, solve=self._solves)
            if honest
            else start
        )


class Refitting(Averaging):
    """The control for HealSplit's refit: FedAvg, and the same refit on the samples as they were sent."""

    records = True


class PooledLinear(Refitting):
    """The control for healing over a frozen encoder: a tuned linear head on the labels as they were sent."""

    _solves = True
