"""Asking the sites, before a run, what their samples look like and how far away they are."""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from healsplit_flwr.config import Settings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.data.partitions import partition
from healsplit_flwr.errors import HealSplitError, last_line, printable
from healsplit_flwr.strategy.replies import failure
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.polling import send_and_receive
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Task

T = TypeVar("T")
Deliver = Callable[[list[Message]], list[Message]]
log = logging.getLogger("flwr")
_SLOWEST_MS, _QUICK_SECONDS, _MOST_REFUSALS = 60_000, 120, 8


def describe_shards(settings: Settings, task: Task) -> list[Any]:
    """A simulation's clients answer as sites would."""
    dataset = load_dataset(shared := settings.for_clients())
    shards = partition(dataset, shared).clients
    return [kind_of(task).summarize(dataset.values, rows) for rows in shards if len(rows)]


def ask_consent(
    grid: Grid, nodes: Mapping[str, int], settings: Settings, task: Task, run: str
) -> dict[str, messages.Consent]:
    """A site that does not answer is left out. It still holds every later order against its policy."""

    def read(content: RecordDict) -> messages.Consent:
        return messages.Consent.model_validate_json(str(content.config_records[messages.ANSWER]["json"]))

    answers, causes = _ask(grid, nodes, messages.POLICY, read, _brief(settings), task, run)
    for name, cause in causes.items():
        log.warning("%s does not say what it allows: %s", name, printable(cause))
    return answers


def require_consent(answers: Mapping[str, messages.Consent], hint: str = "") -> None:
    refusing: dict[str, list[str]] = {}
    for name, answer in answers.items():
        for what in answer.refuses[:_MOST_REFUSALS]:
            refusing.setdefault(last_line(what), []).append(name)
    if refusing:
        lines = [f"  {', '.join(names)}: {what}" for what, names in refusing.items()]
        advice = (
            "Nothing was sent. Each owner's log has the line of site.toml that would allow it. "
            "Change the settings, ask the owners, or remove those sites."
        )
        raise HealSplitError("\n".join(["These sites refuse the run:", *lines, advice + hint]))


def describe_sites(
    grid: Grid, nodes: Mapping[str, int], settings: Settings, task: Task, run: str
) -> list[Any]:
    def read(content: RecordDict) -> Any:
        return json.loads(str(content.config_records[messages.SUMMARY]["json"]))

    summaries, causes = _ask(grid, nodes, messages.DESCRIBE, read, settings, task, run)
    for name, cause in causes.items():
        log.warning("%s does not describe its data: %s", name, printable(cause))
    if len(summaries) < max(1, settings.quorum * len(nodes)):
        example = ": ".join(causes.popitem()) if causes else "no site is online"
        raise HealSplitError(f"Only {len(summaries)} sites described their data. For example {example}")
    return list(summaries.values())


def time_links(
    grid: Grid, nodes: Mapping[str, int], settings: Settings, task: Task, run: str
) -> dict[str, float]:
    """Each site's own word for its round trip."""

    def read(content: RecordDict) -> float:
        value = content.metric_records[messages.ROUND_TRIP][messages.ROUND_TRIP]
        if isinstance(value, list) or not 0 <= value < _SLOWEST_MS:
            raise ValueError("it is no time")
        return value

    return _ask(grid, nodes, messages.LINK, read, _brief(settings), task, run)[0]


def _brief(settings: Settings) -> Settings:
    return settings.only(Settings, round_timeout=min(settings.round_timeout, _QUICK_SECONDS))


def _ask(
    grid: Grid,
    nodes: Mapping[str, int],
    kind: str,
    read: Callable[[RecordDict], T],
    settings: Settings,
    task: Task,
    run: str,
) -> tuple[dict[str, T], dict[str, str]]:
    return ask_sites(delivering(grid, settings, run), nodes, kind, read, settings, task, {})


def delivering(grid: Grid, settings: Settings, run: str) -> Deliver:
    def deliver(orders: list[Message]) -> list[Message]:
        for message in orders:
            messages.attach(message.content, messages.Run(id=run))
        return send_and_receive(grid, orders, timeout=settings.round_timeout)

    return deliver


def ask_sites(
    deliver: Deliver,
    nodes: Mapping[str, int],
    kind: str,
    read: Callable[[RecordDict], T],
    settings: Settings,
    task: Task,
    records: Mapping[str, Any],
    *,
    frozen: str = "",
) -> tuple[dict[str, T], dict[str, str]]:
    """Return the sites' answers, and for the others why there is none."""
    sent, timeout, shared = {}, settings.round_timeout, settings.for_clients()
    for name, node in sorted(nodes.items()):
        content = RecordDict({messages.ARRAYS: messages.to_record({}), **records})
        order = messages.Order(
            round=0,
            client=name,
            token="",
            timeout=timeout,
            proximal_mu=0,
            settings=shared,
            task=task,
            frozen=frozen,
        )
        messages.attach(content, order)
        sent[name] = Message(content, node, kind, ttl=timeout)
    replies = deliver(list(sent.values()))
    by_question = {reply.metadata.reply_to_message_id: reply for reply in replies}
    answers, causes = {}, {}
    for name, message in sent.items():
        reply = by_question.get(message.metadata.message_id)
        try:
            if (cause := failure(reply, pb.Tally())) or reply is None:
                raise ValueError(cause)
            answers[name] = read(reply.content)
        except (KeyError, RecursionError, ValueError) as error:
            causes[name] = str(error)
    return answers, causes
