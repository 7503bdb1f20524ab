"""The ClientApp."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from healsplit_flwr import node
from healsplit_flwr.config.hosts import SITE_KEY

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    return Message(node.train(message.content, str(context.node_config.get(SITE_KEY, ""))), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    return Message(
        node.evaluate(message.content, str(context.node_config.get(SITE_KEY, ""))), reply_to=message
    )
