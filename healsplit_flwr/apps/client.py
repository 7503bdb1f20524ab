"""The ClientApp."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from healsplit_flwr.client import auditing, work
from healsplit_flwr.config.hosts import SITE_KEY
from healsplit_flwr.simulation.capacity import lift_thread_limit

app = ClientApp()
lift_thread_limit()


@app.train()
def train(message: Message, context: Context) -> Message:
    return Message(work.train(message.content, _site_file(context)), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    return Message(work.evaluate(message.content, _site_file(context)), reply_to=message)


@app.query("describe")
def describe(message: Message, context: Context) -> Message:
    return Message(work.describe(message.content, _site_file(context)), reply_to=message)


@app.query("link")
def link(message: Message, context: Context) -> Message:
    return Message(work.time_link(_site_file(context)), reply_to=message)


@app.query("audit")
def audit(message: Message, context: Context) -> Message:
    return Message(auditing.hand_in(message.content, _site_file(context)), reply_to=message)


@app.query("findings")
def findings(message: Message, context: Context) -> Message:
    return Message(auditing.fetch(message.content, _site_file(context)), reply_to=message)


def _site_file(context: Context) -> str:
    return str(context.node_config.get(SITE_KEY, ""))
