"""The ClientApp. It imports torch with the first message, as Flower starts Ray only after loading it."""

import logging

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from healsplit_flwr.config.hosts import SITE_KEY
from healsplit_flwr.runtime.capacity import lift_thread_limit
from healsplit_flwr.runtime.turns import follow_turn
from healsplit_flwr.support.imports import importing

app = ClientApp()
lift_thread_limit()


@app.train()
@app.train("sums")
@app.evaluate()
@app.query("policy")
@app.query("describe")
@app.query("link")
@app.query("audit")
@app.query("findings")
@app.query("sums")
@app.query("opinion")
def answer(message: Message, context: Context) -> Message:
    with importing():
        from healsplit_flwr.site import jobs

    follow_turn()
    if site_file := str(
        context.node_config.get(SITE_KEY, "")
    ):  # `healsplit site start` never loads this app.
        logging.getLogger("flwr").warning(
            "This SuperNode runs any code that the coordinator submits. Start it with `healsplit site start`."
        )
    return jobs.answer(message, site_file, jobs.job_for(message))
