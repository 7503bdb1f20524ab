"""The ServerApp of `engine`. It plays each run that the process which started Flower hands to it."""

import importlib
import json
import logging
import threading
from multiprocessing.connection import Connection

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from healsplit_flwr.runtime.server_app import play
from healsplit_flwr.runtime.turns import follow_turn

log = logging.getLogger("flwr")
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    launcher = Connection(int(context.run_config["descriptor"]))
    # For the report. A round leaves this process waiting for most of its time.
    threading.Thread(target=importlib.import_module, args=["matplotlib.figure"], daemon=True).start()
    while True:
        config = json.loads(launcher.recv_bytes())
        follow_turn()
        try:
            play(grid, config)
        except Exception:
            log.exception("The run has failed.")
            launcher.send_bytes(b"")
        else:
            launcher.send_bytes(b"finished")
