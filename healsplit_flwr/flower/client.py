"""What a user's ClientApp calls."""

from flwr.app import Context, Message

from healsplit_flwr.config.hosts import SITE_KEY
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.flower.samples import Data, OwnSamples
from healsplit_flwr.site import jobs, work
from healsplit_flwr.transport.messages import read_order


def train_half(message: Message, context: Context, data: Data) -> Message:
    """Train the client half in `message` on `data` against the main server, and return the reply."""
    try:
        order, _ = read_order(message.content)
    except KeyError:
        raise HealSplitError("train_half answers only the messages of a HealSplitStrategy.") from None
    site_file = str(context.node_config.get(SITE_KEY, ""))
    return jobs.answer(
        message, site_file, lambda content, gate: work.train(content, gate, OwnSamples(data, order.task))
    )
