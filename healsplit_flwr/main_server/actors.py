"""Stations as Ray actors. Only a simulation's main server that has some imports this file, and so Ray."""

import logging
import os
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from healsplit_flwr.config import Limits
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.stations import LOST, Station

_CALLS_AT_ONCE = 8
"""At most two of them wait for other actors, so the rest are free to answer those."""
_RETRIES = 8
"""Of a call to an actor that Ray is restarting."""
_INHERITED = ("PYTHONPATH", "MALLOC_")


class StationActor(Station):
    def __init__(self, limits: Limits, gpu: int | None) -> None:
        if gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
        torch.set_num_threads(1)  # Results would otherwise depend on the number of cores.
        host = ray.util.get_node_ip_address()
        super().__init__(f"[{host}]" if ":" in host else host, limits)


@dataclass(frozen=True)
class _Link:
    actor: Any

    def __call__(self, method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(self.actor, method).remote(*arguments))
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            raise HealSplitError(f"{LOST}: {error}") from error


class Actors:
    """Starts the actors for the first run, and keeps them for the next. They end with this process."""

    def __init__(self, address: str, limits: Limits, *, count: int, gpus: bool) -> None:
        """A `count` of 0 is one for each node that has CPUs or, with `gpus`, for each GPU."""
        self._address, self._limits, self._count, self._gpus = address, limits, count, gpus
        self._links: list[_Link] = []

    def __call__(self) -> list[_Link]:
        if not self._links:
            os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # Or Ray logs a warning.
            ray.init(self._address, ignore_reinit_error=True, logging_level=logging.ERROR)
            places = self._places()
            self._links = [self._start(*place) for place in islice(cycle(places), self._count or len(places))]
        return self._links

    def _places(self) -> list[tuple[str, int | None]]:
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        gpus = [(node, gpu) for node, has in nodes.items() for gpu in range(int(has.get("GPU", 0)))]
        return [*gpus] if self._gpus and gpus else [(node, None) for node in nodes if nodes[node].get("CPU")]

    def _start(self, node: str, gpu: int | None) -> _Link:
        """It reserves no CPU or GPU: Flower's workers have taken all, and wait while replicas compute."""
        variables = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        variables["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
        actor = ray.remote(StationActor).options(
            num_cpus=0,
            memory=2**20,  # Ray would put an actor that asks for nothing on a random node.
            max_concurrency=_CALLS_AT_ONCE,
            max_restarts=-1,
            max_task_retries=_RETRIES,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
            runtime_env={"env_vars": variables},
        )
        return _Link(actor.remote(self._limits, gpu))
