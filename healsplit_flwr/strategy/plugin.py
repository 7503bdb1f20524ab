"""Any Flower strategy, unmodified, in charge of both halves."""

import random
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from flwr.supercore.differential_privacy import KEY_CLIPPING_NORM

from healsplit_flwr.aggregation.weights import WeightLayout, find_defect
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.strategy.base import SplitStrategy
from healsplit_flwr.strategy.federation import Federation, MissedQuorum
from healsplit_flwr.strategy.plugin_checks import layers, waits_for
from healsplit_flwr.strategy.plugin_state import load_state, save_state
from healsplit_flwr.strategy.privacy import NO_CLIENT_CLIPPING, noise_is_for
from healsplit_flwr.strategy.replies import Finisher
from healsplit_flwr.support.seeds import derive_seed, seeded
from healsplit_flwr.transport.messages import ARRAYS, EXAMPLES, METRICS, to_record, to_weights
from healsplit_flwr.types import Verdict, Weights

MOST_IDLE_ROUNDS = 3


class _Candidates:
    """Stands in for the grid when a plug-in samples. Its node ids outlast reconnections and resumed runs."""

    def __init__(self, ids: Iterable[int]) -> None:
        self._ids = list(ids)

    def get_node_ids(self) -> list[int]:
        return list(self._ids)

    def get_nodes(self) -> list[NodeInfo]:
        return [NodeInfo(node_id=node) for node in self._ids]


class PluginStrategy(SplitStrategy):
    """Shows the plug-in an ordinary federation: each reply is a whole model in float64, without counters."""

    def __init__(self, federation: Federation, build: Callable[[], Strategy]) -> None:
        super().__init__(federation)
        self._layouts = federation.layouts(joint=federation.settings.aggregation == "joint")
        self._plugins = [build() for _ in self._layouts]
        self._instructions: list[dict[int, Message]] = []
        self._idle_rounds = 0
        self._private = max(map(noise_is_for, layers(self._plugins[0])))
        """The number of clients that a privacy wrapper scales its noise to, or 0."""

    def state_dict(self) -> Any:
        return [save_state(plugin) for plugin in self._plugins]

    def load_state_dict(self, state: Any) -> None:
        for plugin, saved in zip(self._plugins, state, strict=True):
            load_state(plugin, saved)

    def invite(self, server_round: int, start: Weights, candidates: list[str]) -> tuple[list[str], float]:
        if len(candidates) < (needed := max(waits_for(self._plugins[0]), self._private)):
            raise MissedQuorum(f"{len(candidates)} clients are online, and the strategy waits for {needed}.")
        grid = cast(Grid, _Candidates(map(_node_id, candidates)))
        self._instructions = []
        for plugin, layout in zip(self._plugins, self._layouts, strict=True):
            with self._running("configure_train", server_round):
                sent = plugin.configure_train(server_round, _shown(start, layout), ConfigRecord(), grid)
                self._instructions.append({message.metadata.dst_node_id: message for message in sent})
        invited = [name for name in candidates if all(_node_id(name) in sent for sent in self._instructions)]
        if not invited:
            raise HealSplitError(
                f"{self.federation.settings.strategy} chose no client for round {server_round}."
            )
        configs = self._instructions[0][_node_id(invited[0])].content.config_records.values()
        if any(KEY_CLIPPING_NORM in config for config in configs):
            raise HealSplitError(f"{self.federation.settings.strategy} cannot train: {NO_CLIENT_CLIPPING}.")
        return invited, max((cast(float, config.get("proximal-mu", 0.0)) for config in configs), default=0.0)

    def combine(self, server_round: int, start: Weights, finishers: dict[str, Finisher]) -> Weights:
        models, weights, used = self.joined_models(finishers), dict(start), set(finishers)
        # In an average over fewer clients, the noise would hide less. One that failed counts as unchanged.
        absent = dict.fromkeys(self.report.verdicts if self._private else (), Finisher({}, 1, 0, 0.0))
        # Flower divides by the length of an update.
        unchanged = {key: value.double() + 1e-12 for key, value in start.items()} if absent else {}
        for plugin, layout, sent in zip(self._plugins, self._layouts, self._instructions, strict=True):
            inner = layers(plugin)[-1]
            replies = {
                name: self._reply(
                    inner, sent[_node_id(name)], _shown(models.get(name, unchanged), layout), finisher
                )
                for name, finisher in (finishers | absent).items()
            }
            with self._running("aggregate_train", server_round), _watching(inner) as selected:
                arrays, _ = plugin.aggregate_train(server_round, list(replies.values()))
            if arrays is None:
                used.clear()
                continue
            if selected:
                used &= {name for name, reply in replies.items() if id(reply.content) in selected}
            weights |= self._taken(to_weights(arrays), start, layout, list(models.values()))
        for name in finishers:
            self.report.verdicts[name] = (
                Verdict("kept") if name in used else Verdict("excluded", "the plug-in left it out")
            )
        idle = all(weights[key] is start[key] for key in start) or find_defect(weights, start)
        self._idle_rounds = self._idle_rounds + 1 if idle else 0
        if self._idle_rounds >= min(MOST_IDLE_ROUNDS, self.federation.settings.rounds):
            raise HealSplitError(
                f"{self.federation.settings.strategy} returned no model, or a broken one, for "
                f"{self._idle_rounds} rounds in a row, so nothing is being trained. Check its preconditions."
            )
        return weights

    def _taken(
        self, result: Weights, start: Weights, layout: WeightLayout, models: Sequence[Weights]
    ) -> Weights:
        names = layout.parameters + layout.buffers
        for name in names:
            if name not in result or result[name].shape != start[name].shape:
                raise HealSplitError(
                    f"{self.federation.settings.strategy} must return the arrays that it is given, under the "
                    f"same names. {name} is missing or has another shape."
                )
        taken = {name: result[name].to(start[name].dtype) for name in names}
        # Momentum, noise or an adaptive step can carry a running variance below zero.
        for name in layout.buffers:
            if not self._private:  # The clients' range would show through the noise.
                taken[name] = taken[name].clamp(*torch.stack([m[name] for m in models]).aminmax(dim=0))
            elif name.endswith("running_var"):
                taken[name] = taken[name].where(taken[name] > 0, start[name])
        return taken

    def _reply(
        self, plugin: Strategy, instruction: Message, arrays: ArrayRecord, finisher: Finisher
    ) -> Message:
        weight = 1 if self._private else finisher.samples  # The noise is scaled for an even average.
        count = {EXAMPLES: weight, getattr(plugin, "weighted_by_key", EXAMPLES): weight}
        metrics = MetricRecord({**count, "train_loss": finisher.loss})
        content = RecordDict({getattr(plugin, "arrayrecord_key", ARRAYS): arrays, METRICS: metrics})
        return Message(content, reply_to=instruction)

    @contextmanager
    def _running(self, method: str, server_round: int) -> Iterator[None]:
        """Seed the global generators that Flower's strategies use, and name the plug-in in its errors."""
        seed = derive_seed(self.federation.settings.seed, method, server_round)
        if self._private:  # Whoever could repeat the noise could subtract it.
            seed = secrets.randbits(128)
        random.seed(seed)
        np.random.seed(
            [seed >> bits & 2**32 - 1 for bits in (0, 32, 64, 96)] if self._private else seed % 2**32
        )
        try:
            with seeded(seed):
                yield
        except Exception as error:
            name = self.federation.settings.strategy
            raise HealSplitError(f"{name} failed in {method}: {type(error).__name__}: {error}") from error


def _node_id(name: str) -> int:
    return derive_seed("node", name)


def _shown(weights: Weights, layout: WeightLayout) -> ArrayRecord:
    # In float32, distances between whole models cancel to noise, and Krum picks the wrong client.
    names = set(layout.parameters + layout.buffers)
    return to_record({name: weights[name].double() for name in sorted(names)})


@contextmanager
def _watching(plugin: Any) -> Iterator[set[int]]:
    """Collect the replies whose metrics are averaged. For Flower's strategies, those are the kept ones."""
    selected: set[int] = set()
    if (original := getattr(plugin, "train_metrics_aggr_fn", None)) is None:
        yield selected
        return

    def watch(contents: list[RecordDict], key: str) -> MetricRecord:
        selected.update(map(id, contents))
        return original(contents, key)

    plugin.train_metrics_aggr_fn = watch
    try:
        yield selected
    finally:
        plugin.train_metrics_aggr_fn = original
