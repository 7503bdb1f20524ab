import socket
import threading
from contextlib import suppress

import pytest
from flwr.app import Error

from healsplit_flwr.strategy.replies import cause_of
from healsplit_flwr.support.environment import loopback_unproxied
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.channel import Endpoint
from healsplit_flwr.transport.stream import Call
from tests.helpers.hosts_main_server import SETTINGS, SITES, TASK, running_main_server, tensors
from tests.helpers.streams import open_stream


def pipe(source, sink):
    with suppress(OSError), source:
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def test_a_stalled_handshake_is_followed_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "HANDSHAKE_SECONDS", 1)
    with running_main_server(tmp_path) as server, socket.create_server(("127.0.0.1", 0)) as front:

        def stall_once():
            with front.accept()[0]:
                near, far = front.accept()[0], socket.create_connection(server.address.split(":"))
                threading.Thread(target=pipe, args=(far, near), daemon=True).start()
                pipe(near, far)

        threading.Thread(target=stall_once, daemon=True).start()
        server.control.start_run(SETTINGS, TASK)
        token = server.control.open_round(1, SITES)["basel"]
        endpoint = Endpoint(f"127.0.0.1:{front.getsockname()[1]}", server.endpoint("basel").tls)
        with open_stream(endpoint, client="basel", token=token) as exchange:
            exchange(*tensors())
        assert server.control.close_round()["basel"].samples == 8


def test_an_idle_channel_sends_pings(monkeypatch):
    """A bare HTTP/2 peer: it sends its settings, acknowledges the client's, and reads frames."""
    options = dict(channel.KEEPALIVE_OPTIONS) | {"grpc.keepalive_time_ms": 100, "grpc.http2.bdp_probe": 0}
    monkeypatch.setattr(channel, "KEEPALIVE_OPTIONS", list(options.items()))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Endpoint(f"127.0.0.1:{listener.getsockname()[1]}").connect() as idle,
    ):
        idle.subscribe(lambda _: None, try_to_connect=True)
        with listener.accept()[0] as peer:
            peer.settimeout(30)
            peer.sendall(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 4, 1, 0, 0, 0, 0]))
            frames, kinds = peer.makefile("rb"), []
            frames.read(24)
            while 6 not in kinds and (header := frames.read(9)):
                kinds.append(header[3])
                frames.read(int.from_bytes(header[:3]))
    assert kinds[-1] == 6  # PING


def test_posted_batches_do_not_pile_up_and_their_answers_are_skipped():
    sent, answers = [], iter(range(1000))
    call = Call(sent.append, answers)
    for number in range(100):
        call.post(number)
    assert call(100) == 100
    silent = Call(sent.append, iter(()))
    with pytest.raises(StopIteration):
        for number in range(100):
            silent.post(number)
    assert len(sent) == 101 + 17


@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
def test_either_spelling_of_no_proxy_is_kept_in_both(name):
    expected = "127.0.0.1,localhost,.example.org"
    assert loopback_unproxied({name: ".example.org"}) == {"no_proxy": expected, "NO_PROXY": expected}


def test_a_clients_exception_is_shown_by_its_last_line():
    reason = "<class 'ray.Error'>:<'Traceback:\n" + "  File x\n" * 99 + "ValueError: no \x1bdata'>"
    assert cause_of(Error(2, reason)) == "ValueError: no  data"
