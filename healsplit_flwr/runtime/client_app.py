"""The ClientApp. It imports torch with the first message, as Flower starts Ray only after loading it."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from healsplit_flwr.config.hosts import SITE_KEY
from healsplit_flwr.runtime.capacity import lift_thread_limit
from healsplit_flwr.site import worker
from healsplit_flwr.support.imports import importing

app = ClientApp()
lift_thread_limit()


@app.train()
@app.evaluate()
@app.query("describe")
@app.query("link")
@app.query("audit")
@app.query("findings")
def answer(message: Message, context: Context) -> Message:
    kind, site_file = message.metadata.message_type, str(context.node_config.get(SITE_KEY, ""))
    if worker.is_needed() and (connection := worker.reach(site_file)):
        return Message(worker.ask(connection, kind, message.content, site_file), reply_to=message)
    with importing():
        from healsplit_flwr.site.jobs import JOBS

    return Message(JOBS[kind](message.content, site_file), reply_to=message)
