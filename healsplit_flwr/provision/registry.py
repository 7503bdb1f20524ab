"""Keeping the SuperLink's list of nodes equal to the coordinator's folder of public keys."""

import ssl
import time
from collections.abc import Iterator, Mapping

import httpx
from flwr.proto.control_pb2 import ListNodesRequest, RegisterNodeRequest, UnregisterNodeRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.control import ControlHttpClient

from healsplit_flwr.config.hosts import CoordinatorFile
from healsplit_flwr.errors import HealSplitError


def register_sites(coordinator: CoordinatorFile, sites: Mapping[bytes, str]) -> Iterator[tuple[str, str]]:
    """Register the public keys in `sites` and unregister every other. Yield each site and its state."""
    if coordinator.authority is None:
        raise HealSplitError("Nodes can only authenticate over TLS: set authority, certificate and key.")
    trust = ssl.create_default_context(cafile=coordinator.authority)
    try:
        with ControlHttpClient(f"https://{coordinator.superlink}", verify=trust) as superlink:
            nodes = {node.public_key: node for node in _await_nodes(superlink, coordinator.join_seconds)}
            for key, node in nodes.items():
                if key not in sites and node.status != "unregistered":
                    superlink.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
                    yield node.name or f"node {node.node_id}", "removed"
            for key, name in sites.items():
                if key not in nodes:
                    superlink.RegisterNode(RegisterNodeRequest(public_key=key, name=name))
                    yield name, "registered"
                elif nodes[key].status == "unregistered":
                    yield name, "refused: its key was removed for good, so it needs a new bundle"
                else:
                    yield name, nodes[key].status
    except httpx.HTTPError as error:
        raise HealSplitError(f"The SuperLink at {coordinator.superlink} did not answer: {error}") from error


def _await_nodes(superlink: ControlHttpClient, seconds: float) -> list[NodeInfo]:
    """The SuperLink may still be starting."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return list(superlink.ListNodes(ListNodesRequest()).nodes_info)
        except httpx.ConnectError as error:
            if time.monotonic() > deadline or "CERTIFICATE" in str(error):
                raise
        time.sleep(1)
