"""Several holders, each behind its own socket and post. Threads stand in for Ray's actors."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager

import grpc
import pytest
import torch

from healsplit_flwr.config import Limits, load_settings
from healsplit_flwr.data.tasks import describe_task
from healsplit_flwr.main_server.listening import listening
from healsplit_flwr.main_server.post import Post
from healsplit_flwr.main_server.servicer import Servicer
from healsplit_flwr.main_server.stations import Cluster, Station
from healsplit_flwr.support.holding import Far, call_at, fetched, rows_of, staying
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.channel import Endpoint, MainServerError
from healsplit_flwr.transport.control import Control
from healsplit_flwr.transport.stream import open_call
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from tests.helpers.local import LocalGrid, run_locally

QUICK = {"defense": {"healer": "resample", "probe-size": 48, "pool-size": 96}}
SMALL = QUICK | {"clients": 6, "rounds": 2, "samples-per-round": 96, "evaluation-interval": 2}


class Actor:
    def __init__(self):
        self.station = Station("127.0.0.1", Limits())

    def __call__(self, method, *arguments):
        return getattr(self.station, method)(*arguments)

    def restart(self):
        self.station.close()
        self.__init__()


@contextmanager
def main_server_with(count):
    actors, ready = [Actor() for _ in range(count)], Future()

    async def serve():
        servicer = Servicer(Limits(), secret="", workers=2, cluster=Cluster(lambda: actors))
        server, port = listening(servicer, "127.0.0.1:0", "credential", Limits())
        await server.start()
        ready.set_result((port, asyncio.get_running_loop(), stop := asyncio.Event()))
        await stop.wait()
        await server.stop(0)

    threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
    port, loop, stop = ready.result(60)
    try:
        with closing(Control(Endpoint(f"127.0.0.1:{port}"), "credential")) as control:
            yield control, actors
    finally:
        loop.call_soon_threadsafe(stop.set)
        for actor in actors:
            actor.station.close()


def outcome(run):
    files = [run.path / "model.safetensors", *sorted(run.path.glob("findings/*.csv"))]
    return [file.read_bytes() for file in files], [
        line | {"time": ""} for line in run.lines("verdicts.jsonl")
    ]


def test_holders_give_the_model_of_one_process_and_a_death_costs_one_round(control, tmp_path):
    alone, played = run_locally(control, tmp_path / "alone", SMALL), []
    assert "healed" in {line["outcome"] for line in alone.lines("verdicts.jsonl")}
    with main_server_with(3) as (spread, actors):

        def kill_once(order, reply):
            played.append(order.round)
            if len(played) == 8:
                actors[1].restart()
            return reply

        run = run_locally(spread, tmp_path / "spread", SMALL, LocalGrid(tamper=kill_once))
    assert outcome(run) == outcome(alone)
    assert played == [1] * 6 + [2] * 12
    here, there = (each.lines("metrics.jsonl")[0]["work"] for each in (alone, run))
    assert here["bytes_main_server"] == here["bytes_all"]
    assert there["bytes_all"] - there["bytes_main_server"] > run.lines("metrics.jsonl")[0]["bytes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"findings": "share", "evaluation": "federated", "attack": "lp", "rounds": 3},
        {"partition": "dirichlet", "samples-per-round": 0, "defense": QUICK["defense"] | {"trust": "root"}},
        {"defense": QUICK["defense"] | {"variant": "paper", "measure-variance": True}},
        {"strategy": "fedavg-refit", "participation": 0.5, "link": {"round-trip-ms": 5}},
        {"strategy": "krum"},
        {"clients": 2},
        {"attack": "dp", "defense": {"gan-steps": 10}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_runs_are_the_same_too(control, tmp_path, changes):
    with main_server_with(4) as (spread, _):
        run = run_locally(spread, tmp_path / "spread", SMALL | changes)
    assert outcome(run) == outcome(run_locally(control, tmp_path / "alone", SMALL | changes))


@pytest.mark.slow
def test_deposits_stay_with_their_holders_from_round_to_round(control, tmp_path, photos, vit):
    own = {"dataset": "folder", "data-dir": str(photos), "partition": "site", "model": str(vit)}
    settings = own | QUICK | {"rounds": 3, "attack": "lp", "findings": "share", "evaluation": "federated"}
    with main_server_with(2) as (spread, _):
        run = run_locally(spread, tmp_path / "spread", settings)
    assert outcome(run) == outcome(run_locally(control, tmp_path / "alone", settings))
    first, *_, last = (line["bytes"] for line in run.lines("metrics.jsonl"))
    assert last < first / 10


def test_a_token_opens_only_its_clients_holder_and_a_holder_takes_no_orders():
    settings = load_settings({})
    with main_server_with(2) as (control, _):
        control.start_run(settings.for_main_server(), describe_task(settings))
        tokens, addresses = control.open_round(1, ["a", "b"]), control.get(channel.ADDRESSES)
        for address, token in [
            (addresses["b"], tokens["a"]),
            (control.endpoint.address, tokens["a"]),
            (addresses["a"], tokens["b"]),
        ]:
            with (
                pytest.raises(MainServerError) as refused,
                open_call(Endpoint(address), client="a", token=token) as ask,
            ):
                ask(pb.Batch())
            assert refused.value.code == grpc.StatusCode.UNAUTHENTICATED
        with (
            closing(Control(Endpoint(addresses["a"]), "credential")) as misled,
            pytest.raises(MainServerError, match="credential"),
        ):
            misled.get(channel.SERVER_HALF)


def test_a_tensor_travels_without_its_storage_and_keeps_its_order_in_memory():
    here, there = Post({}), Post({})
    here.connect([there.answer], None)
    there.connect([there.answer], 0)
    whole = torch.arange(60_000.0).view(50, 40, 30)
    for sent in (whole[0].T, whole[1, 2, 3], whole[:0], whole[0, 0].bfloat16(), whole[0, :, 0] > 9):
        far = call_at(Far(here.homes[0], ""), staying, sent)
        assert isinstance(far, Far) and torch.equal(back := fetched(far), sent)
        assert back.dtype == sent.dtype and back.stride() == torch.empty_like(sent).stride()
    assert here.bytes < whole.nbytes / 10
    far, rows = call_at(Far(here.homes[0], ""), staying, whole), torch.tensor([7, 3, 9])
    assert torch.equal(rows_of(rows_of(far, rows), torch.tensor([2, 0]))[1], whole[7])
