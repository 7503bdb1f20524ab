"""What stands between a strategy and the grid in a simulation: it casts the clients and keeps the truth."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from flwr.app import Message, MessageType
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from torch import Tensor

from healsplit_flwr.aggregation.weights import WeightLayout, find_defect, within
from healsplit_flwr.attacks import Overview
from healsplit_flwr.config import AttackSettings
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.scores import Truth
from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.strategy.federation import CLIENT, SERVER
from healsplit_flwr.strategy.replies import EXPIRED, cause_of
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.transport import channel, messages, polling, sums
from healsplit_flwr.transport.control import Control
from healsplit_flwr.types import Task, Weights

_REGISTRATION_SECONDS = 300
_GRADIENT_SAMPLES = 256
_FEWEST_HELD, _HELD_A_NODE = 100, 4
_CLIENTS_OWN_FAULTS = ErrorCode.CLIENT_APP_RAISED_EXCEPTION, *EXPIRED


class WorkerDied(HealSplitError):
    """Flower never replaces a dead worker, so every later round would lose most of its clients."""


@dataclass(frozen=True)
class SimulatedRoster:
    """Clients are dealt to whatever nodes there are, so a result does not depend on their number or ids."""

    names: Sequence[str]

    def online(self, grid: Grid, *, fewest: int) -> dict[str, int]:
        deadline = time.monotonic() + _REGISTRATION_SECONDS
        while not (nodes := sorted(grid.get_node_ids())):
            if time.monotonic() > deadline:
                raise HealSplitError("Flower registered no simulated node.")
            time.sleep(0.1)
        return {name: nodes[number % len(nodes)] for number, name in enumerate(self.names)}


class Simulation:
    """It knows who attacks, so a strategy is given its `roster` alone."""

    patience = 0.0

    def __init__(self, plan: Plan, control: Control, relay: Callable[[str], str]) -> None:
        """`relay` gives the way to an address over the clients' link."""
        assert plan.population
        self._plan, self._population, self._control, self._relay = plan, plan.population, control, relay
        self.roster = SimulatedRoster(list(plan.population.shards))
        self.truth: Truth | None = {}
        self._effort: dict[str, float] = {}
        self._asked = time.process_time()

    def effort(self) -> dict[str, float]:
        began, self._asked = self._asked, time.process_time()
        servers = {f"work.{name}": used for name, used in self._control.get(channel.USAGE).items()}
        return self._effort | servers | {"work.cpu_coordinator": self._asked - began}

    def round_trips(self, grid: Grid, task: Task) -> dict[str, float]:
        return dict.fromkeys(self.roster.names, self._plan.settings.link.round_trip_ms)

    def deliver(self, grid: Grid, orders: list[Message], weights: Weights) -> list[Message]:
        settings, population = self._plan.settings, self._population
        read = [messages.read_order(message.content)[0] for message in orders]
        kind = orders[0].metadata.message_type
        training = kind in (MessageType.TRAIN, sums.EXCHANGE)
        audited = kind in (messages.AUDIT, sums.OPINION)
        attackers = population.active(read[0].round) if training or audited else ()
        # A real site refuses a role, and so any address. An order without a token opens no stream.
        holders = self._control.get(channel.ADDRESSES) if read[0].token else {}
        for message, order in zip(orders, read, strict=True):
            address = self._relay(holders.get(order.client) or self._control.endpoint.address)
            role = messages.Role(main_server=address, shard=population.shards[order.client])
            if order.client in attackers:
                role.attack, role.defense = settings.only(AttackSettings), settings.defense
                role.colluders = tuple(population.shards[name] for name in attackers)
            messages.attach(message.content, role)

        replies = _in_turns(grid, orders, settings.round_timeout)
        for message in orders:
            del message.content["role"]  # The strategy still holds these messages.
        senders = {
            message.metadata.message_id: order.client for message, order in zip(orders, read, strict=True)
        }
        for reply in replies:
            if reply.has_error() and reply.error.code not in _CLIENTS_OWN_FAULTS:
                raise WorkerDied(f"A simulation worker died or could not start: {cause_of(reply.error)}")
        if training:
            answered = {senders[r.metadata.reply_to_message_id]: r for r in replies if r.has_content()}
            truth = {name: _take_truth(answered.get(name)) for name in attackers}
            self.truth = truth if self._plan.knows_poison else None
            self._effort = _take_effort(answered.values())
            self._collude(answered, read[0].round, weights)
        return replies

    def _collude(self, replies: dict[str, Message], server_round: int, weights: Weights) -> None:
        """Let the omniscient attacks rewrite the attackers' replies, now that the honest ones are known."""
        attacks = [
            attack
            for attack in self._population.attacks
            if attack.omniscient and server_round >= attack.start
        ]
        if not attacks:
            return
        start, layout = within(weights, CLIENT), WeightLayout.of(self._plan.halves.client)
        halves = {
            name: messages.to_weights(replies[name].content.array_records[messages.ARRAYS])
            for name in sorted(replies)
        }
        attackers = [name for name in halves if name in self._population.attackers]
        honest = [
            half for name, half in halves.items() if name not in attackers and not find_defect(half, start)
        ]
        if not honest or not attackers:
            return
        gradient = partial(self._loss_gradient, weights, server_round)
        for attack in attacks:
            overview = Overview(
                layout.updates(start, honest), len(attackers), self._plan.settings.defense, gradient
            )
            if (update := attack.collude(overview)) is not None:
                for name in attackers:
                    replies[name].content[messages.ARRAYS] = messages.to_record(
                        halves[name] | layout.moved(start, update)
                    )

    def _loss_gradient(self, weights: Weights, server_round: int, update: Tensor) -> Tensor:
        halves, data, start = self._plan.halves, self._population.colluders, within(weights, CLIENT)
        layout = WeightLayout.of(halves.client)
        halves.client.eval().load_state_dict(start | layout.moved(start, update))
        halves.server.eval().load_state_dict(within(weights, SERVER))
        rows = torch.randperm(
            len(data), generator=generator(self._plan.settings.seed, "ascent", server_round)
        )
        images, labels = data.batch(rows[:_GRADIENT_SAMPLES])
        loss = task_loss(halves.server(halves.client(images)), labels)
        parameters = halves.client.state_dict(keep_vars=True)
        parts = torch.autograd.grad(
            loss, [parameters[name] for name in layout.parameters], materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts])


def _in_turns(grid: Grid, orders: list[Message], timeout: float) -> list[Message]:
    """Flower's polling costs time in proportion to the messages that it holds."""
    most = max(_FEWEST_HELD, _HELD_A_NODE * len(list(grid.get_node_ids())))
    if len(orders) <= most:
        return list(grid.send_and_receive(orders, timeout=timeout))
    return polling.send_in_turns(grid, orders, timeout=timeout, most=most)


def _take_truth(reply: Message | None) -> dict[int, int]:
    if reply is None or messages.TRUTH not in reply.content:
        return {}
    truth: Any = reply.content.pop(messages.TRUTH)
    return dict(zip(truth["rows"], truth["labels"], strict=True))


def _take_effort(replies: Iterable[Message]) -> dict[str, float]:
    efforts: list[Any] = [r.content.pop(messages.EFFORT) for r in replies if messages.EFFORT in r.content]
    return {
        "work.client": sum(effort["busy"] for effort in efforts),
        "work.waiting": sum(effort["waited"] for effort in efforts),
        "work.cpu_clients": sum(effort["cpu"] for effort in efforts),
        "work.workers": len({(effort["host"], effort["worker"]) for effort in efforts}),
        "work.hosts": len({effort["host"] for effort in efforts}),
    }
