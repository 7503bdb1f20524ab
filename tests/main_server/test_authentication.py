"""Refusals of a real main server with TLS. Around each, an honest site must train to the same weights."""

import re
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
import torch

from healsplit_flwr.support.release import RELEASE
from healsplit_flwr.support.state import pack
from healsplit_flwr.transport.channel import RELEASE_KEY, SECRET_KEY, Endpoint, call_metadata
from healsplit_flwr.transport.codec import encode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from tests.helpers.hosts import events, wait_for
from tests.helpers.hosts_main_server import (
    CUT,
    SETTINGS,
    SITES,
    TASK,
    Stream,
    batch,
    running_main_server,
    tensors,
    tls_of,
    write_loopback_bundles,
)
from tests.helpers.hosts_secrets import leaks, secrets_in

LIMITS = {"message-mb": 4, "samples": 400, "streams": 2}
SMASHED, LABELS = tensors()
NOT_ITS_TOKEN = ("UNAUTHENTICATED", "the token is not this client's for the open round")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_main_server(tmp_path_factory.mktemp("door"), LIMITS) as server:
        server.control.start_run(SETTINGS, TASK)
        with Round(server).undisturbed_for_basel():
            pass
        yield server


class Round:
    expected = None

    def __init__(self, server):
        self._server, self._logged = server, len(server.log.read_text())
        self.earlier_tokens = server.control.open_round(1, SITES)
        self.tokens = server.control.open_round(2, SITES, record=True)
        self.failures = {}

    def stream(self, site, **options):
        return self._server.stream(site, self.tokens[site], **options)

    @contextmanager
    def undisturbed_for_basel(self):
        """Basel sends a batch before the block and one after it. Then the round closes."""
        honest, control = self.stream("basel"), self._server.control
        assert honest.send(batch())
        yield
        assert honest.send(batch()) and honest.finish()[0] == "OK"
        self.failures = {name: tally.failure for name, tally in control.close_round().items()}
        weights = pack(control.get("replica/basel"))
        Round.expected = Round.expected or weights
        assert weights == Round.expected
        logged = self._server.log.read_text()[self._logged :].splitlines()
        assert [line for line in logged if not line.startswith("{") or "Traceback" in line] == []


@pytest.fixture
def this(server):
    return Round(server)


def refusal(stream, data=None):
    assert not stream.send(batch() if data is None else data)
    return stream.status()


def without(key, metadata):
    return tuple(entry for entry in metadata if entry[0] != key)


def test_no_token(server, this):
    with this.undisturbed_for_basel():
        metadata = without(SECRET_KEY, call_metadata("", "bern"))
        assert refusal(Stream(server.channels["bern"], metadata)) == NOT_ITS_TOKEN
        assert refusal(server.stream("bern", "")) == NOT_ITS_TOKEN
    assert this.failures["bern"] == "it never reached the main server"


def test_last_rounds_token(server, this):
    with this.undisturbed_for_basel():
        assert refusal(server.stream("bern", this.earlier_tokens["bern"])) == NOT_ITS_TOKEN
    assert refusal(this.stream("bern")) == NOT_ITS_TOKEN  # The round has closed.


def test_another_nodes_token_opens_nothing_and_still_serves_its_owner(server, this):
    with this.undisturbed_for_basel():
        assert refusal(server.stream("bern", this.tokens["chur"])) == NOT_ITS_TOKEN
        code, why = refusal(server.stream("bern", this.tokens["chur"], posing_as="chur"))
        assert code == "UNAUTHENTICATED" and "another site than the certificate" in why
        owner = this.stream("chur")
        assert owner.send(batch()) and owner.finish()[0] == "OK"
    assert this.failures["chur"] == ""


def test_a_token_opens_one_stream(this):
    with this.undisturbed_for_basel():
        assert refusal(this.stream("basel")) == ("UNAUTHENTICATED", "the token has already been used")


@pytest.mark.parametrize(
    "method", sorted({*pb.DESCRIPTOR.services_by_name["MainServer"].methods_by_name} - {"Exchange"})
)
def test_a_control_call_from_a_client(server, this, method):
    call = server.channels["bern"].unary_unary(f"/healsplit.v1.MainServer/{method}")
    with this.undisturbed_for_basel(), pytest.raises(grpc.RpcError) as refused:
        call(b"", metadata=call_metadata(this.tokens["bern"], "bern"))
    assert refused.value.code().name == "PERMISSION_DENIED" and "credential" in refused.value.details()


def test_an_untrusted_certificate_no_certificate_and_no_tls(server, this, tmp_path):
    ours = server.endpoint("bern").tls
    theirs = tls_of(write_loopback_bundles(tmp_path / "other", 2) / "sites" / "bern")
    channels = [
        Endpoint(server.address, replace(theirs, authority=ours.authority)).connect(),
        Endpoint(
            server.address, replace(ours, authority=theirs.authority)
        ).connect(),  # It doubts the server.
        grpc.secure_channel(
            server.address,
            grpc.ssl_channel_credentials(ours.authority.read_bytes()),
            [("grpc.enable_http_proxy", 0)],
        ),
        Endpoint(server.address).connect(),
    ]
    with this.undisturbed_for_basel():
        for channel in channels:
            with closing(channel):
                assert (
                    refusal(Stream(channel, call_metadata(this.tokens["bern"], "bern")))[0] == "UNAVAILABLE"
                )
    assert this.failures["bern"] == "it never reached the main server"


@pytest.mark.parametrize("version", ["0.2.9", None])
def test_another_release_is_named(server, this, version):
    metadata = without(RELEASE_KEY, call_metadata(this.tokens["bern"], "bern"))
    metadata += ((RELEASE_KEY, version),) if version else ()
    with this.undisturbed_for_basel():
        code, why = refusal(Stream(server.channels["bern"], metadata))
    assert code == "FAILED_PRECONDITION"
    theirs = f"release {version!r}" if version else "a release before 0.3.0"
    assert f"the caller runs {theirs}, and the main server runs {RELEASE!r}" in why


def spoiled(tensor, value):
    return tensor.flatten().index_fill(0, torch.tensor([5]), value).view_as(tensor)


MALFORMED = {
    "not a message": (b"\xff" * 40, "not a batch"),
    "an empty message": (b"", "rows of shape"),
    "another shape": (batch(smashed=SMASHED.flatten(2)), "rows of shape (3, 8, 8)"),
    "too many rows": (batch(smashed=tensors(9)[0], labels=tensors(9)[1]), "1 to 8 rows"),
    "too few labels": (batch(labels=LABELS[:7]), "one label for each row"),
    "too few bytes": (batch(smashed=pb.Tensor(type=1, shape=(8, *CUT), data=b"1234")), "do not fill"),
    "an unknown type": (batch(smashed=pb.Tensor(type=7, shape=(8, *CUT))), "type 7 is unknown"),
    "labels that are floats": (batch(labels=LABELS.float()), "labels int64"),
    "NaN": (batch(smashed=spoiled(SMASHED, torch.nan)), "NaN"),
    "NaN in 16 bits": (batch(smashed=spoiled(SMASHED, torch.nan).bfloat16()), "NaN"),
    "infinity": (batch(smashed=spoiled(SMASHED, -torch.inf)), "infinity"),
    "a huge value": (batch(smashed=spoiled(SMASHED, 1e30)), "a value beyond"),
    "a negative label": (batch(labels=spoiled(LABELS, -100)), "from 0 to 2"),
    "a label beyond the classes": (batch(labels=spoiled(LABELS, 3)), "from 0 to 2"),
}


@pytest.mark.parametrize("defect", MALFORMED)
def test_a_malformed_batch_costs_its_sender_the_round(this, defect):
    data, reason = MALFORMED[defect]
    with this.undisturbed_for_basel():
        stream = this.stream("bern")
        assert stream.send(batch())
        code, why = refusal(stream, data)
    assert code == "INVALID_ARGUMENT" and reason in why and this.failures["bern"] == why


@pytest.mark.parametrize(
    "smashed", [encode(torch.zeros(2000, *CUT)), pb.Tensor(shape=[1] * 2**20)], ids=["rows", "axes"]
)
def test_a_message_larger_than_any_batch_of_the_run_is_not_parsed(this, smashed):
    with this.undisturbed_for_basel():
        code, why = refusal(this.stream("bern"), batch(smashed=smashed))
    assert code == "RESOURCE_EXHAUSTED" and "a batch of this run takes at most" in why


@contextmanager
def memory_growth(process):
    """Yield a function that gives the MiB by which the peak of resident memory has risen."""

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024

    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    before = peak()
    yield lambda: peak() - before


@pytest.mark.parametrize("sender", ["with a token", "without a token", "compressed"])
def test_an_oversize_message_is_refused_in_bounded_memory(server, this, sender):
    token = "" if sender == "without a token" else this.tokens["bern"]
    options = {"compression": grpc.Compression.Gzip} if sender == "compressed" else {}
    with this.undisturbed_for_basel(), memory_growth(server.process) as growth:
        code, _ = refusal(server.stream("bern", token, **options), bytes(256 * 2**20))
        print(f"{code}: the server grew by {growth():.0f} MiB")
        assert growth() < 64
    expected = {"with a token": "RESOURCE_EXHAUSTED", "without a token": "UNAUTHENTICATED"}
    assert code == expected.get(sender, "UNIMPLEMENTED") and this.failures["bern"]


def test_a_stream_that_never_ends_is_cut_at_the_limit_on_samples(this):
    with this.undisturbed_for_basel():
        stream, answered = this.stream("bern"), 0
        while stream.send(batch()):
            answered += 8
    assert answered == LIMITS["samples"]
    assert stream.status() == ("RESOURCE_EXHAUSTED", "a client may send at most 400 samples in a round")


def test_a_stream_that_is_still_open_ends_with_the_round(this):
    with this.undisturbed_for_basel():
        stream = this.stream("bern")
        assert stream.send(batch())
    assert "had not ended when the round closed" in this.failures["bern"]
    assert stream.status() == ("ABORTED", "its stream had not ended when the round closed")


def test_a_stream_that_breaks_off_does_not_count_as_finished(server, this):
    ended = len(events(server.log, "stream ended"))
    with this.undisturbed_for_basel():
        stream = this.stream("bern")
        assert stream.send(batch())
        stream.call.cancel()
        wait_for(lambda: len(events(server.log, "stream ended")) > ended, "the stream's end", pause=0.05)
    assert "broke off" in this.failures["bern"]


def test_one_stream_too_many_can_come_back_when_another_has_ended(this):
    with this.undisturbed_for_basel():
        second = this.stream("bern")
        assert second.send(batch())
        assert refusal(this.stream("chur")) == (
            "RESOURCE_EXHAUSTED",
            "the limit of 2 open streams was reached",
        )
        assert second.finish()[0] == "OK"
        third = this.stream("chur")
        assert third.send(batch()) and third.finish()[0] == "OK"
    assert not any(this.failures.values())


def test_a_silent_stream_is_cut_while_a_slow_one_goes_on(tmp_path):
    with running_main_server(tmp_path, {"idle-seconds": 3}) as server:
        server.control.start_run(SETTINGS, TASK)
        tokens = server.control.open_round(1, SITES)
        slow, silent = (server.stream(site, tokens[site]) for site in SITES[:2])
        while not silent.call.done():
            assert slow.send(batch())
            time.sleep(0.1)
        assert silent.status() == ("DEADLINE_EXCEEDED", "its stream was idle for 3 seconds")
        assert slow.finish()[0] == "OK" and server.control.close_round()["basel"].failure == ""


def test_a_refusal_is_logged_without_any_secret(server, this):
    with this.undisturbed_for_basel():
        refusal(server.stream("bern", this.tokens["chur"]))
    line = events(server.log, "call refused")[-1]
    assert line["reason"] == NOT_ITS_TOKEN[1] and "127.0.0.1" in line["peer"]
    tokens = {site: token.encode() for site, token in this.tokens.items()}
    assert leaks(secrets_in(server.bundles) | tokens, [server.log]) == []
