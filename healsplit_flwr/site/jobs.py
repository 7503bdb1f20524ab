"""What a client does for each type of message."""

from collections.abc import Callable

from flwr.app import MessageType, RecordDict

from healsplit_flwr.site import auditing, work
from healsplit_flwr.transport import messages

JOBS: dict[str, Callable[[RecordDict, str], RecordDict]] = {
    MessageType.TRAIN: work.train,
    MessageType.EVALUATE: work.evaluate,
    messages.DESCRIBE: work.describe,
    messages.LINK: work.time_link,
    messages.AUDIT: auditing.upload,
    messages.FETCH: auditing.fetch,
}
