import gc
import weakref

from healsplit_flwr.config import Limits, load_settings
from healsplit_flwr.data.tasks import describe_task
from healsplit_flwr.main_server.run import Run
from healsplit_flwr.transport.v1 import main_server_pb2 as pb


def test_a_replaced_run_is_freed_without_waiting_for_the_garbage_collector():
    settings = load_settings({})
    run = Run(settings.for_main_server(), describe_task(settings), Limits(), secret="")
    run.open_round(pb.RoundSpec(round=1, clients=["a"]))
    watched = weakref.ref(run)
    gc.disable()
    try:
        del run
        assert watched() is None
    finally:
        gc.enable()
