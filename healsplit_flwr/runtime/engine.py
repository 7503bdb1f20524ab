"""The process of a simulation, which does what `flower-superlink`, `flwr run` and Flower's SuperExec would.

Those commands would start one after another, and each import Flower. Here Ray starts at once, Flower is
imported once for all of them, and torch once for the ServerApp, Ray's workers and every main server.
"""

import gc
import hashlib
import importlib
import json
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from healsplit_flwr.runtime.superlink import start_superlink
from healsplit_flwr.runtime.workspace import CONNECTION
from healsplit_flwr.support.forking import NURSERY_VARIABLE, end_with_parent, fork, nurse

_SHARED = "main_server.server", "report.writing", "simulation.runs", "site.jobs"
"""Not Ray, which reads a worker's variables as it loads."""


def main() -> None:
    orders = json.loads(sys.argv[1])
    end_with_parent(signal.SIGKILL)
    gc.disable()  # What is imported lives as long as the process.
    home, (announced, announce) = Path(orders["home"]), os.pipe()
    os.environ[NURSERY_VARIABLE] = str(home / "nursery")
    if own_ray := not orders["cluster"]:
        fork(partial(_hold_ray, announce, orders["workers"]))
    os.close(announce)

    from flwr.cli.app import app as flwr
    from flwr.simulation.app import flwr_simulation
    from flwr.superlink.cli import flower_superlink

    _, address = start_superlink(
        home, lambda command: _forked(flower_superlink, [*command, "--isolation", "process"])
    )
    command = ["flwr", "run", orders["app"], CONNECTION, "--federation-config", orders["federation"]]
    submitting = _forked(flwr, command)
    for module in _SHARED:
        importlib.import_module(f"healsplit_flwr.{module}")
    _collect_again()
    with socket.create_server(
        str(home / "nursery"), family=socket.AF_UNIX, backlog=socket.SOMAXCONN
    ) as listener:
        fork(partial(_nurse, listener))

    import ray

    from healsplit_flwr.runtime.handover import hand_over_at_once

    if own_ray:  # Flower uses the Ray that it finds initialized.
        with os.fdopen(announced) as line:
            ray.init(line.readline().strip() or sys.exit("Ray did not start."), logging_level=logging.WARNING)
    hand_over_at_once()
    submitting.wait()
    token = _token(address, Path(orders["app"]))
    sys.argv = ["flwr-simulation", "--runtime-api-address", address, "--token", token, "--insecure"]
    flwr_simulation()


def _collect_again() -> None:
    gc.freeze()
    gc.enable()


def _forked(program: Callable[[], Any], command: list[str]) -> psutil.Process:
    def work() -> None:
        _collect_again()
        sys.argv = command
        program()

    return psutil.Process(fork(work))


def _nurse(listener: socket.socket) -> None:
    import torch

    torch.set_num_threads(1)  # Ray would see to that by a variable, which a loaded torch does not read.
    nurse(listener)


def _hold_ray(announce: int, workers: int) -> None:
    # Ray would give up on workers that it starts before the nursery is ready, and then wait for ever.
    os.environ |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    import ray
    from ray._private.node import Node

    start_raylet = Node.start_raylet

    def with_forked_workers(node: Node, *arguments: Any, **keywords: Any) -> None:
        node._ray_params.worker_path = str(Path(__file__).with_name("ray_worker.py"))
        start_raylet(node, *arguments, **keywords)

    def skip(*_: Any, **__: Any) -> None:
        """Nothing uses the dashboard or the autoscaler, which take seconds to start."""

    for name, start in {"raylet": with_forked_workers, "api_server": skip, "monitor": skip}.items():
        setattr(Node, f"start_{name}", start)
    _collect_again()
    ray.init(
        num_cpus=workers or None, include_dashboard=False, log_to_driver=False, logging_level=logging.WARNING
    )
    os.write(announce, f"{ray.get_runtime_context().gcs_address}\n".encode())
    while True:
        signal.pause()


def _token(address: str, app: Path) -> str:
    """Under `--isolation process`, the SuperLink leaves the run to whoever asks for it.

    Any account on this machine can submit a run, so only one of our own `app` is started.
    """
    from flwr.cli.build import build_fab_from_disk
    from flwr.proto.runtime_pb2 import AcquireTaskRequest
    from flwr.supercore.constant import TaskType
    from flwr.supercore.runtime import RuntimeHttpClient

    client = RuntimeHttpClient.from_server_address(
        server_address=address, insecure=True, root_certificates=None, interceptors=[]
    )
    with closing(client):
        task = client.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SIMULATION]))
    if task.task.fab_hash != hashlib.sha256(build_fab_from_disk(app)).hexdigest():
        sys.exit("Flower did not accept the run.")
    return task.token


if __name__ == "__main__":
    main()
