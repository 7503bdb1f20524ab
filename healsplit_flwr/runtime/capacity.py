"""How many simulated clients Flower runs at once, and with what."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from healsplit_flwr.config import Settings

_ENGINE = "flwr.server.superlink.fleet.vce.vce_api"
_MOST_WORKERS = 4096
_FEWEST_NODES = 10
"""Ten times a second, Flower hands each node one message, and searches all that are stored to do so."""


def node_count(settings: Settings) -> int:
    enough = max(_FEWEST_NODES, 4 * (settings.ray.workers or os.cpu_count() or 1))
    return settings.clients if settings.ray.address else min(settings.clients, enough)


def federation_config(settings: Settings, *, gpu: bool) -> str:
    parts = [f"num-supernodes={node_count(settings)}", "client-resources-num-cpus=1"]
    if settings.ray.workers and not settings.ray.address:
        parts.append(f"init-args-num-cpus={settings.ray.workers}")
    if gpu:
        # Flower holds it as a float32, in which 0.1 is a little more than a tenth: only nine would fit.
        fraction = settings.ray.gpu_fraction
        parts.append(f"client-resources-num-gpus={fraction * (1 - 1e-6) if fraction < 1 else 1.0:.9f}")
    return " ".join(parts)


def has_gpu(settings: Settings) -> bool:
    if settings.device == "cpu":
        return False
    from healsplit_flwr.support.compute import find_device  # Importing torch would slow every command.

    return find_device(settings.device) == "cuda"


def lift_thread_limit() -> None:
    """Flower feeds each worker from a thread of a pool of the default size, at most min(32, cores + 4).

    It loads the ClientApp before it makes that pool, which starts no more threads than it needs.
    """
    if engine := sys.modules.get(_ENGINE):
        vars(engine)["ThreadPoolExecutor"] = partial(ThreadPoolExecutor, _MOST_WORKERS)
