"""HealSplit as a Flower strategy."""

import logging
from collections.abc import Collection
from typing import Any, cast

from flwr.app import Message
from flwr.serverapp import Grid

from healsplit_flwr.aggregation.guard import Contribution, guarded_average
from healsplit_flwr.aggregation.weights import WeightLayout, prefixed, within
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense.sites.verdicts import rejected
from healsplit_flwr.strategy.averaging import plain_average
from healsplit_flwr.strategy.base import SplitStrategy
from healsplit_flwr.strategy.federation import CLIENT, SERVER, Federation
from healsplit_flwr.strategy.replies import Finisher
from healsplit_flwr.strategy.root import failing_halves, smashed_root
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Outcome, Verdict, Weights

log = logging.getLogger("flwr")


class HealSplit(SplitStrategy):
    """Has the main server heal the round and average the replicas, then averages the trusted client halves.

    Without `substitute`, suspects are dropped instead of healed.
    """

    records = repairs = True

    def __init__(self, federation: Federation, *, substitute: bool = True) -> None:
        super().__init__(federation)
        self._substitute = substitute
        self._networks: Any = None
        """A copy of the main server's defense networks, fetched again only when they have changed."""

    def state_dict(self) -> Any:
        control = self.federation.control
        self._networks = self._networks or control.get(channel.DEFENSE_NETWORKS)
        return {"history": control.get(channel.DEFENSE_HISTORY), "networks": self._networks}

    def load_state_dict(self, state: Any) -> None:
        self._networks = state["networks"]
        self.federation.control.put(channel.DEFENSE_HISTORY, state["history"])
        self.federation.control.put(channel.DEFENSE_NETWORKS, self._networks)

    def combine(self, server_round: int, start: Weights, finishers: dict[str, Finisher]) -> Weights:
        federation, verdicts = self.federation, self.report.verdicts
        settings = federation.settings.defense
        if len(finishers) < MIN_CLIENTS:
            log.warning(
                "Round %d is averaged undefended: the defense needs %d clients.", server_round, MIN_CLIENTS
            )
        rooted = settings.trust == "root" and federation.root is not None
        if rooted:
            views = smashed_root(federation, start, [f.client_half for f in finishers.values()], server_round)
            federation.control.put(channel.ROOT, [(view.smashed, view.labels) for view in views])
        healed = federation.control.heal(list(finishers), substitute=self._substitute)
        self._report(healed, server_round)
        server_half = prefixed(federation.control.get(channel.SERVER_HALF), SERVER)

        trusted = {}
        for name, finisher in finishers.items():
            if verdicts[name].outcome in ("kept", "repaired"):
                # Nobody can inspect these weights, so more samples buy no reach, and little weight.
                work = healed.verdicts[name].allowance
                share = min(work, settings.weight_cap) if len(finishers) >= MIN_CLIENTS else work
                trusted[name] = Contribution(finisher.client_half, share, work=work)
        halves = {name: finishers[name].client_half for name in trusted}
        faults = failing_halves(federation, start | server_half, halves, server_round) if rooted else {}
        client_half, outliers = guarded_average(
            within(start, CLIENT),
            {name: part for name, part in trusted.items() if name not in faults},
            WeightLayout.of(federation.halves.client),
            reject_factor=settings.reject_factor if len(finishers) >= MIN_CLIENTS else None,
        )
        if len(trusted) == 1 and not rooted and federation.mode.trains_client:
            self.report.metrics["unguarded"] = 1  # A lone client half can be compared with nothing.
        for name, why in (faults | outliers).items():
            verdicts[name] = rejected(verdicts[name], "client half", why)

        if settings.observe_only:
            self.report.metrics["substitutes.trained_on"] = 0
            return plain_average(federation, start, finishers)
        return prefixed(client_half, CLIENT) | server_half

    def ask(
        self, kind: str, weights: Weights, grid: Grid, among: Collection[str] | None = None
    ) -> list[Message]:
        """Open a step of the audit, for the clients that are online."""
        online = self.federation.roster.online(grid, fewest=1)
        nodes = {name: node for name, node in online.items() if among is None or name in among}
        return self._open(self.federation.settings.rounds, weights, nodes, kind)

    def _report(self, healed: pb.HealReport, server_round: int) -> None:
        report, federation = self.report, self.federation
        report.metrics |= dict(sorted(healed.metrics.items()))
        report.by_class = {"samples": [*healed.samples_by_class], "flagged": [*healed.flagged_by_class]}
        report.camps = [list(camp.clients) for camp in healed.camps]
        for name, sent in sorted(healed.verdicts.items()):
            outcome = cast(Outcome, sent.outcome)
            report.verdicts[name] = Verdict(outcome, sent.reason, tuple(sent.flagged), tuple(sent.relabeled))
        if report.camps:
            log.warning(
                "Round %d: the clients split into camps that label differently: %s",
                server_round,
                report.camps,
            )
        if healed.networks_changed:
            self._networks = None
        if server_round == federation.settings.rounds:
            report.snapshot = federation.control.get(channel.SNAPSHOT)
