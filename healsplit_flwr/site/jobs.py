"""What a client does for each type of message."""

from collections.abc import Callable

from flwr.app import Message, MessageType, RecordDict

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.site import auditing, sums, work
from healsplit_flwr.site.gate import Gate, gate_of_the_app, opened
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.sums import EXCHANGE, OPINION, QUERY

Job = Callable[[RecordDict, Gate], RecordDict]
JOBS: dict[str, Job] = {
    MessageType.TRAIN: work.train,
    MessageType.EVALUATE: work.evaluate,
    messages.POLICY: work.consent,
    messages.DESCRIBE: work.describe,
    messages.LINK: work.time_link,
    messages.AUDIT: auditing.upload,
    messages.FETCH: auditing.fetch,
    EXCHANGE: sums.exchange,
    QUERY: sums.answer,
    OPINION: sums.judge,
}


def job_for(message: Message) -> Job:
    if (kind := message.metadata.message_type) not in JOBS:
        raise HealSplitError("This site knows no such type of message.")
    return JOBS[kind]


def answer(message: Message, site_file: str | None, job: Job) -> Message:
    """Do the job behind the site's gate."""
    if outer := gate_of_the_app():
        return Message(job(message.content, outer), reply_to=message)
    with opened(site_file, run=str(message.metadata.run_id)) as gate:
        return Message(gate.reply(job(message.content, gate)), reply_to=message)
