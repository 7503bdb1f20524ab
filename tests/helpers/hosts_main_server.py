"""A real `healsplit-main-server` on loopback, from the bundles of `deploy init`, and ways to call it."""

import queue
import tomllib
from contextlib import closing, contextmanager

import grpc
import tomli_w
import torch

from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import read_secret
from healsplit_flwr.provision.addresses import Address
from healsplit_flwr.provision.bundles import write_bundles
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.transport.channel import Endpoint, Tls, call_metadata
from healsplit_flwr.transport.codec import encode
from healsplit_flwr.transport.control import Control
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Task
from tests.helpers.hosts import Host, events, free_ports, wait_for

SITES = ["basel", "bern", "chur"]
SETTINGS = Settings(cut="block1", bottleneck=3, batch_size=8).for_main_server()
TASK = Task(("a", "b", "c"), channels=1, size=16, mean=(0.0,), std=(1.0,))
CUT = (3, 8, 8)
EXCHANGE = "/healsplit.v1.MainServer/Exchange"


def tensors(rows=8):
    return torch.randn(rows, *CUT, generator=generator("batch")), torch.arange(rows) % 3


def batch(**changes):
    """A valid batch as bytes, unless `smashed` or `labels` is replaced by a tensor or a message."""
    parts = dict(zip(("smashed", "labels"), tensors(), strict=True)) | changes
    encoded = {name: encode(part) if torch.is_tensor(part) else part for name, part in parts.items()}
    return pb.Batch(**encoded).SerializeToString()


def tls_of(bundle):
    return Tls(bundle / "authority.crt", bundle / "host.crt", bundle / "host.key")


def write_loopback_bundles(out, port):
    write_bundles(
        out, Address.parse("localhost", 1), Address.parse("127.0.0.1", port), SITES, release="smashed-data"
    )
    return out


class Stream:
    """An Exchange call that sends whatever bytes it is given."""

    def __init__(self, channel, metadata, **options):
        self._outbox = queue.SimpleQueue()
        self.call = channel.stream_stream(EXCHANGE)(
            iter(self._outbox.get, None), metadata=metadata, timeout=300, **options
        )
        self.call.add_done_callback(lambda _: self._outbox.put(None))

    def send(self, data):
        """Return whether the server answered."""
        self._outbox.put(data)
        try:
            return next(self.call, None) is not None
        except grpc.RpcError:
            return False

    def finish(self):
        self.send(None)
        return self.status()

    def status(self):
        """Wait for the call to end."""
        return self.call.code().name, self.call.details()


class MainServer:
    def __init__(self, host, limits):
        (port,) = free_ports(1)
        self.host, self.address = host, f"127.0.0.1:{port}"
        self.bundles = write_loopback_bundles(host.home / "bundles", port)
        file = self.bundles / "main-server" / "main-server.toml"
        values = tomllib.loads(file.read_text())
        file.write_text(tomli_w.dumps(values | {"limits": values["limits"] | limits}))
        self.log = host.home / "main-server.log"
        self.process = host.start("exec bundles/main-server/start.sh", self.log.name)
        wait_for(lambda: self.process.poll() is not None or events(self.log, "listening"), "the main server")
        assert self.process.poll() is None, self.log.read_text()
        self.credential = read_secret(self.bundles / "coordinator" / "credential")
        self.control = Control(Endpoint(self.address, tls_of(self.bundles / "coordinator")), self.credential)
        self.channels = {name: self.endpoint(name).connect() for name in SITES}

    def endpoint(self, site):
        return Endpoint(self.address, tls_of(self.bundles / "sites" / site))

    def stream(self, site, token, *, posing_as=None, **options):
        return Stream(self.channels[site], call_metadata(token, posing_as or site), **options)

    def close(self):
        for channel in [self.control, *self.channels.values()]:
            channel.close()


@contextmanager
def running_main_server(home, limits=None):
    with closing(Host(home)) as host, closing(MainServer(host, limits or {})) as server:
        yield server
