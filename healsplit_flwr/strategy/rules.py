"""A baseline rule as a Flower strategy."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from healsplit_flwr.aggregation.rules import Rule, Updates
from healsplit_flwr.aggregation.weights import prefixed
from healsplit_flwr.split.loop import train_locally
from healsplit_flwr.strategy.base import SplitStrategy
from healsplit_flwr.strategy.federation import CLIENT, SERVER, Federation
from healsplit_flwr.strategy.replies import Finisher
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Verdict, Weights


class RuleStrategy(SplitStrategy):
    """Applies `rule` to the joined model, or to each half with a state of its own."""

    def __init__(self, federation: Federation, rule: Rule) -> None:
        super().__init__(federation)
        self._rule = rule
        self._layouts = federation.layouts(joint=federation.settings.aggregation == "joint")
        self._states: list[dict[str, Any]] = [{} for _ in self._layouts]

    def state_dict(self) -> Any:
        return list(self._states)

    def load_state_dict(self, state: Any) -> None:
        self._states = list(state)

    def combine(self, server_round: int, start: Weights, finishers: dict[str, Finisher]) -> Weights:
        seed = derive_seed(self.federation.settings.seed, "rule", server_round)
        models = self.joined_models(finishers)
        root = self._root_model(start, finishers, server_round, seed) if self._rule.needs_reference else None
        counts = np.array([finisher.samples for finisher in finishers.values()])
        parts = [""] if len(self._layouts) == 1 else ["client half", "replica"]
        weights, dropped = dict(start), {name: list[str]() for name in models}
        for number, (layout, part) in enumerate(zip(self._layouts, parts, strict=True)):
            reference = None if root is None else layout.updates(start, [root])[0].numpy()
            updates = Updates(
                tuple(models), layout.updates(start, list(models.values())).numpy(), counts, reference
            )
            result = self._rule(updates, self._states[number], derive_seed(seed, number))
            self._states[number] = result.state
            weights |= layout.moved(start, torch.from_numpy(result.delta))
            if kept := [models[name] for name in result.kept]:
                weights |= (
                    layout.median_buffers(kept)
                    if self._rule.coordinate_wise
                    else layout.mean_buffers(kept, list(result.kept.values()))
                )
            for name in models.keys() - result.kept.keys():
                dropped[name].append(part or "update")
            prefix = "_".join(["rule", *part.split()])
            self.report.metrics |= {f"{prefix}.{note}": value for note, value in result.notes.items()}
        rule = type(self._rule).__name__
        for name, lost in dropped.items():
            reason = f"{rule} gave its {' and '.join(lost)} no weight"
            self.report.verdicts[name] = Verdict("excluded", reason) if lost else Verdict("kept")
        return weights

    def _root_model(
        self, start: Weights, finishers: Mapping[str, Finisher], server_round: int, seed: int
    ) -> Weights:
        """Train on the server's own samples for as many steps as the median client took."""
        federation, halves = self.federation, self.federation.load(start)
        assert federation.root is not None
        steps = statistics.median_high(finisher.steps for finisher in finishers.values())
        client, server = train_locally(
            halves.client,
            halves.server,
            federation.root,
            federation.settings.for_clients(server_round),
            steps=steps,
            seed=seed,
        )
        return prefixed(client, CLIENT) | prefixed(server, SERVER)
