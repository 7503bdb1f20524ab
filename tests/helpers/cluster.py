"""A Ray cluster whose nodes are network namespaces. Nothing leads out of it."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.helpers.hosts import Network

HEAD = "192.0.2.1"
ON_CLUSTER = f"--set ray.address={HEAD}:6379 --set ray.main-server-host={HEAD}"


@contextmanager
def ray_cluster(workers):
    """Yield the hosts. The first is the head, which runs no client and no holder."""
    names = ["head", *(f"node{number}" for number in range(workers))]
    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        closing(Network(Path(folder), names)) as network,
    ):
        hosts = [network.join(name) for name in names]
        for number, host in enumerate(hosts):
            role = (
                f"--address={HEAD}:6379 --num-cpus=1"
                if number
                else "--head --num-cpus=0 --include-dashboard=false"
            )
            host.run(
                "unset RAY_ADDRESS RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER; "  # They keep Ray on loopback.
                f"ray start {role} --node-ip-address=192.0.2.{number + 1} --object-store-memory=500000000"
            )
        yield hosts
