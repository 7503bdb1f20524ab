"""How many simulated clients Flower runs at once, and with what."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from healsplit_flwr.config import Settings

_ENGINE = "flwr.server.superlink.fleet.vce.vce_api"
_MOST_WORKERS = 4096
_MOST_NODES = 32
"""Flower searches all messages once for each node, ten times a second. Clients are dealt to the nodes."""


def federation_config(settings: Settings, *, gpu: bool) -> str:
    nodes = min(settings.clients, max(_MOST_NODES, settings.ray.workers))
    parts = [f"num-supernodes={nodes}", "client-resources-num-cpus=1"]
    if settings.ray.workers and not settings.ray.address:
        parts.append(f"init-args-num-cpus={settings.ray.workers}")
    if gpu:
        # Flower holds it as a float32, in which 0.1 is a little more than a tenth: only nine would fit.
        fraction = settings.ray.gpu_fraction
        parts.append(f"client-resources-num-gpus={fraction * (1 - 1e-6) if fraction < 1 else 1.0:.9f}")
    return " ".join(parts)


def lift_thread_limit() -> None:
    """Flower feeds each worker from a thread of a pool of the default size, at most min(32, cores + 4).

    It loads the ClientApp before it makes that pool, which starts no more threads than it needs.
    """
    if engine := sys.modules.get(_ENGINE):
        vars(engine)["ThreadPoolExecutor"] = partial(ThreadPoolExecutor, _MOST_WORKERS)
