"""What a user's ServerApp starts."""

import copy
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from torch import nn

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.config import (
    DefenseSettings,
    FederationSettings,
    ModelSettings,
    TrainingSettings,
    load_settings,
)
from healsplit_flwr.config.keywords import plain_settings
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.flower.connection import connect
from healsplit_flwr.flower.samples import Data, OwnSamples
from healsplit_flwr.models import build_halves
from healsplit_flwr.models.hub.files import is_pretrained
from healsplit_flwr.models.hub.halves import with_backbone
from healsplit_flwr.strategy import Federation, SplitStrategy
from healsplit_flwr.strategy.registry import choose_strategy
from healsplit_flwr.strategy.root import check_root
from healsplit_flwr.support.references import module_reference
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.channel import MainServerError
from healsplit_flwr.types import Task, Verdict, Weights

log = logging.getLogger("flwr")
_SETTINGS = [
    key
    for key in (*TrainingSettings.model_fields, *ModelSettings.model_fields)
    if key not in ("augment", "augment_options", "release")
]
_SETTINGS += ["seed", "schedule", "participation", "quorum", "min_clients", "limits"]
"""The others concern data, attacks and run folders, which are the user's own here."""


class HealSplitStrategy(Strategy):
    """HealSplit for an app with its own data. Its clients answer with `train_half`.

    Its arrays are the whole model, under the names `client.*` and `server.*`.
    """

    def __init__(
        self,
        model: Callable[..., tuple[nn.Module, nn.Module]] | str,
        *,
        input_shape: Sequence[int],
        classes: int,
        min_available_nodes: int = 3,
        defense: DefenseSettings | Mapping[str, Any] | None = None,
        root: Data | None = None,
        **settings: Any,
    ) -> None:
        for key in sorted(settings.keys() - _SETTINGS):
            raise unknown_name("setting of HealSplitStrategy", key, _SETTINGS)
        self._task = _task(input_shape, classes)
        self._root = None if root is None else OwnSamples(root, self._task)
        settings |= {"model": model, "defense": defense, "root_samples": len(self._root or ())}
        # Flower unpacks the app in another folder on each host, so only a module's name finds it on all.
        self._settings = load_settings(plain_settings(settings, module_reference))
        if self._settings.uses_root:
            if self._root is None:
                raise HealSplitError('defense.trust is "root", so pass some trusted samples as root.')
            for warning in check_root(self._root.batch(torch.arange(len(self._root)))[1], self._task):
                log.warning("%s", warning)
        if is_pretrained(self._settings.model):
            self._task = with_backbone(self._task, self._settings)
        seed = derive_seed(self._settings.seed, "initial weights")
        self._halves = build_halves(self._settings, self._task, seed)
        if self._halves.frozen:
            self._halves.frozen.require_steady(self._task, self._settings.model)
        self._initial = nn.Sequential(OrderedDict(client=self._halves.client, server=self._halves.server))
        self._fewest = min_available_nodes
        self._running: SplitStrategy | None = None
        self._role: messages.Role | None = None
        self.verdicts: dict[int, dict[str, Verdict]] = {}
        """For each round of the latest `start`, the verdict on each invited client."""

    def model(self, arrays: ArrayRecord | None = None) -> nn.Module:
        """Return a new copy of the whole model in eval mode, with `arrays` or else the initial weights."""
        model = copy.deepcopy(self._initial).eval()
        if arrays is not None:
            model.load_state_dict(self._weights(arrays))
        if self._halves.frozen:
            model.client = copy.deepcopy(self._halves.frozen.network)
        return model

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run Flower's own loop, with a main server for as long as it lasts."""
        timing = {"rounds": num_rounds, "round_timeout": timeout}
        settings = load_settings(self._settings.model_dump(), timing)
        weights = self._initial.state_dict() if initial_arrays is None else self._weights(initial_arrays)
        with connect(grid, settings, fewest=self._fewest) as connection:
            control, roster = connection.control, connection.roster
            new_strategy = choose_strategy(settings, clients=len(roster.names), attackers=None)
            control.start_run(settings.for_main_server(), self._task)
            shared, scratch = settings.only(FederationSettings), copy.deepcopy(self._halves)
            self._running = new_strategy(Federation(shared, self._task, scratch, control, roster, self._root))
            self._role, self.verdicts = connection.role, {}
            try:
                arrays = messages.to_record(weights)
                return super().start(
                    grid, arrays, num_rounds, timeout, train_config, evaluate_config, evaluate_fn
                )
            finally:
                self._running = None
                with suppress(MainServerError):
                    control.end_run()

    def summary(self) -> None:
        log.info(
            "HealSplit on %s, with smashed data of shape %s", self._settings.model, self._halves.cut_shape
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        orders = list(self._strategy.configure_train(server_round, arrays, config, grid))
        for order in orders:
            # Where the clients of Flower's own strategies look for it.
            order.content["config"] = ConfigRecord({**config, "server-round": server_round})
            if self._role:
                messages.attach(order.content, self._role)
        return orders

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        result = self._strategy.aggregate_train(server_round, replies)
        verdicts = self.verdicts[server_round] = dict(sorted(self._strategy.report.verdicts.items()))
        others = {name: verdict for name, verdict in verdicts.items() if verdict.outcome != "kept"}
        log.info("Round %d: %d of %d clients kept", server_round, len(verdicts) - len(others), len(verdicts))
        for name, verdict in others.items():
            log.info("Round %d: client %s %s: %s", server_round, name, verdict.outcome, verdict.reason)
        return result

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """A client holds half a model, so scoring is left to `evaluate_fn`."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None

    @property
    def _strategy(self) -> SplitStrategy:
        if self._running is None:
            raise HealSplitError("HealSplitStrategy has a main server only during its own start().")
        return self._running

    def _weights(self, arrays: ArrayRecord) -> Weights:
        weights = messages.to_weights(arrays)
        if defect := find_defect(weights, self._initial.state_dict()):
            raise HealSplitError(f"The arrays do not fit the state dict of strategy.model(): {defect}.")
        return weights


def _task(input_shape: Sequence[int], classes: int) -> Task:
    if len(input_shape) != 3 or input_shape[1] != input_shape[2] or min(input_shape) < 1:
        raise HealSplitError(f"input_shape must be (channels, size, size), not {tuple(input_shape)}.")
    if classes < 2:
        raise HealSplitError(f"classes must be 2 or more, not {classes}.")
    channels, size = int(input_shape[0]), int(input_shape[1])
    # The user's images arrive normalized already.
    return Task(tuple(map(str, range(classes))), channels, size, (0.0,) * channels, (1.0,) * channels)
