import pytest
from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from healsplit_flwr.strategy.replies import failure
from healsplit_flwr.support.release import RELEASE
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from tests.helpers.local import LocalGrid, run_locally


@pytest.mark.parametrize(("release", "named"), [("9.9.9", "release '9.9.9'"), ("", "a release before 0.3.0")])
def test_a_site_of_another_release_loses_the_round_and_both_are_named(control, tmp_path, release, named):
    class Grid(LocalGrid):
        def send_and_receive(self, messages, timeout=None):
            messages[0].content["order"]["release"] = release
            return [self.ask(message) for message in messages]

    settings = {"clients": 3, "rounds": 1, "samples-per-round": 32, "attack": "none", "strategy": "fedavg"}
    lines = run_locally(control, tmp_path / "run", settings, Grid()).lines("verdicts.jsonl")
    assert [line["outcome"] for line in lines] == ["failed", "kept", "kept"]
    assert f"the coordinator runs {named}, and this site runs {RELEASE!r}" in lines[0]["reason"]


def test_a_site_that_lacks_the_app_is_told_which_release_it_needs():
    LocalGrid()
    order = Message(RecordDict(), 7, "train")
    reply = Message(Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, "No module named 'x'"), reply_to=order)
    assert f"cannot load the app of release {RELEASE!r}" in failure(reply, pb.Tally())
