"""Each client trains on its own digits. The first poisons its labels."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from task import load_part

from healsplit_flwr.flower import train_half

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    part = int(context.node_config["partition-id"])
    images, labels = load_part(part)
    if part == 0:
        print(f"Client {context.node_id} flips its labels")
        labels = 9 - labels
    return train_half(message, context, (images, labels))
