"""Checking a client's reply against what the main server saw."""

import re
from dataclasses import dataclass

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.errors import last_line
from healsplit_flwr.support.release import RELEASE
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Weights

EXPIRED = ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE
"""What the SuperLink answers in a client's place, when it notices the deadline first."""


@dataclass(frozen=True)
class Finisher:
    """A client that completed its round. The counts are the main server's."""

    client_half: Weights
    samples: int
    steps: int
    loss: float


def failure(reply: Message | None, tally: pb.Tally) -> str:
    """Why a client did not finish, or an empty string."""
    if reply is None or (reply.has_error() and reply.error.code in EXPIRED):
        return "it did not answer before the deadline"
    if reply.has_error() and reply.error.code == ErrorCode.LOAD_CLIENT_APP_EXCEPTION:
        return f"it cannot load the app of release {RELEASE!r}, which it must have: {cause_of(reply.error)}"
    if reply.has_error():
        refused = f"{tally.failure}; " if tally.samples and tally.failure else ""
        return f"{refused}its node reported: {cause_of(reply.error)}"
    return tally.failure


def read_reply(reply: Message | None, tally: pb.Tally, template: Weights) -> Finisher | str:
    """Return the client's result, or why it loses the round."""
    if (cause := failure(reply, tally)) or reply is None:
        return cause
    try:
        claimed = reply.content.metric_records[messages.METRICS][messages.EXAMPLES]
        weights = messages.to_weights(reply.content.array_records[messages.ARRAYS])
    except Exception as error:  # On hostile bytes NumPy raises many kinds of error, even MemoryError.
        return f"its reply cannot be read: {last_line(repr(error))}"
    if claimed != tally.samples:
        return f"it claims {last_line(str(claimed))} samples, and the main server counted {tally.samples}"
    if defect := find_defect(weights, template):
        return f"its client half is unusable: {defect}"
    return Finisher({name: weights[name] for name in template}, tally.samples, tally.steps, tally.loss)


def cause_of(error: Error) -> str:
    """A client wrote this text. Flower wraps it in the types and tracebacks of the layers in between."""
    text = re.sub(r"^<class '[\w.]+'>:<'(.*)'>$", r"\1", (error.reason or "").strip(), flags=re.DOTALL)
    return last_line(text.rpartition("occurred. Message: ")[2]) or "an error"
