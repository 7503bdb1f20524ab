"""The ClientApp."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from healsplit_flwr.client import work
from healsplit_flwr.config.hosts import SITE_KEY

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    return Message(work.train(message.content, str(context.node_config.get(SITE_KEY, ""))), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    return Message(
        work.evaluate(message.content, str(context.node_config.get(SITE_KEY, ""))), reply_to=message
    )
