"""The ClientApp. It imports torch with the first message, as Flower starts Ray only after loading it."""

from collections.abc import Callable

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp

from healsplit_flwr.config.hosts import SITE_KEY
from healsplit_flwr.simulation.capacity import lift_thread_limit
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
    with importing():
        from healsplit_flwr.client import auditing, work
        from healsplit_flwr.transport import messages

    jobs: dict[str, Callable[[RecordDict, str], RecordDict]] = {
        MessageType.TRAIN: work.train,
        MessageType.EVALUATE: work.evaluate,
        messages.DESCRIBE: work.describe,
        messages.LINK: work.time_link,
        messages.AUDIT: auditing.hand_in,
        messages.FETCH: auditing.fetch,
    }
    job = jobs[message.metadata.message_type]
    return Message(job(message.content, str(context.node_config.get(SITE_KEY, ""))), reply_to=message)
