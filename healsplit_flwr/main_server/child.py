"""The main server of a simulation. Its parent writes one line of JSON to it and reads the port back."""

import asyncio
import json
import os
import sys
import threading

from healsplit_flwr.config import Limits
from healsplit_flwr.main_server.logs import log_as_json
from healsplit_flwr.support.imports import importing


def _exit_with_parent() -> None:
    # The pipe closes however the parent ends, even when it is killed and runs no clean-up.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_as_json()
    with importing():
        from healsplit_flwr.main_server.server import serve

    def announce(port: int) -> None:
        print(port, flush=True)
        # Nobody reads the pipe again, and a model may print.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    limits = Limits(**orders["limits"])
    # A host other than loopback is the user's explicit choice, for a Ray cluster, which is unencrypted too.
    listen, credential = f"{orders['host']}:0", orders["credential"]
    cluster = None
    if orders["actors"]:
        from healsplit_flwr.main_server.actors import Actors
        from healsplit_flwr.main_server.stations import Cluster

        cluster = Cluster(Actors(limits=limits, **orders["actors"]))
    asyncio.run(
        serve(
            listen,
            credential=credential,
            limits=limits,
            allow_plaintext=True,
            cluster=cluster,
            on_ready=announce,
        )
    )


if __name__ == "__main__":
    main()
