"""The main server of a simulation. Its parent writes one line of JSON to it and reads the port back."""

import asyncio
import json
import os
import sys
import threading

from healsplit_flwr.config import Limits
from healsplit_flwr.service.logs import log_as_json
from healsplit_flwr.service.server import serve


def _exit_with_parent() -> None:
    # The pipe closes however the parent ends, even when it is killed and runs no clean-up.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_as_json()

    def announce(port: int) -> None:
        print(port, flush=True)
        os.dup2(
            sys.stderr.fileno(), sys.stdout.fileno()
        )  # Nobody reads the pipe again, and a model may print.

    limits = Limits(**orders["limits"])
    asyncio.run(serve("127.0.0.1:0", credential=orders["credential"], limits=limits, on_ready=announce))


if __name__ == "__main__":
    main()
