"""The ServerApp of `engine`. It plays each run that the process which started Flower hands to it."""

import json
import logging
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
