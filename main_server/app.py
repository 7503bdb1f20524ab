"""`healsplit-main-server`: the main server as a service of its own."""

import argparse
import asyncio
import logging
import sys
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from healsplit_flwr.config.hosts import MainServerFile, read_secret
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.logs import log_as_json
from healsplit_flwr.transport.channel import Endpoint, MainServerError, Tls


def main() -> None:
    parser = argparse.ArgumentParser(prog="healsplit-main-server", description="Run HealSplit's main server.")
    parser.add_argument("config", type=Path, help="main-server.toml, as `healsplit deploy init` writes it")
    parser.add_argument("--check", metavar="HOST:PORT", help="ask a running server for its health, and exit")
    arguments = parser.parse_args()
    log_as_json()
    try:
        host = MainServerFile.read(arguments.config)
        if arguments.check:
            sys.exit(_check(Endpoint(arguments.check, Tls.of(host))))
        _serve(host)
    except (HealSplitError, OSError) as error:
        logging.error("%s", error)
        sys.exit(1)


def _serve(host: MainServerFile) -> None:
    from healsplit_flwr.main_server.server import (
        serve,  # It imports torch, which a health check does not need.
    )

    asyncio.run(
        serve(
            host.listen,
            credential=read_secret(host.credential_file),
            secret=read_secret(host.seed_file),
            limits=host.limits,
            tls=Tls.of(host),
            allow_plaintext=host.allow_plaintext,
            threads=host.threads,
        )
    )


def _check(endpoint: Endpoint) -> int:
    with endpoint.connect() as channel:
        try:
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
        except grpc.RpcError as error:
            raise MainServerError(endpoint.address, error) from None
    print(health_pb2.HealthCheckResponse.ServingStatus.Name(answer.status))
    return int(answer.status != health_pb2.HealthCheckResponse.SERVING)
