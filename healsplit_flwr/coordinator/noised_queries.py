"""The coordinator's own questions to sites that send only sums: their terms, a table's layout, and scores."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr.app import RecordDict

from healsplit_flwr.config import Settings
from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.coordinator.queries import Deliver, ask_sites
from healsplit_flwr.data.kinds import noised_layout
from healsplit_flwr.data.loading import load_dataset, patients
from healsplit_flwr.data.partitions import partition
from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.privacy.ledger import Terms, open_account, simulated_ledger
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.transport import messages, sums
from healsplit_flwr.types import Task, Weights

log = logging.getLogger("flwr")
_LAYOUT = "layout.json"


def ask_for_sums(
    deliver: Deliver,
    nodes: Mapping[str, int],
    settings: Settings,
    task: Task,
    *,
    layout: noised_layout.Question | None = None,
    head: Weights | None = None,
    frozen: str = "",
    fewest: float = 0,
) -> dict[str, sums.Answer]:
    records: dict[str, Any] = {sums.SUMS: sums.as_record(sums.Question(layout=layout))}
    records |= {sums.HEAD: messages.to_record(head)} if head else {}

    def read(content: RecordDict) -> sums.Answer:
        return sums.Answer.model_validate_json(sums.json_of(content))

    answers, causes = ask_sites(deliver, nodes, sums.QUERY, read, settings, task, records, frozen=frozen)
    for name, cause in causes.items():
        log.warning("%s does not answer: %s", name, printable(cause))
    if len(answers) < fewest:
        example = ": ".join(causes.popitem()) if causes else "no site is online"
        raise HealSplitError(f"Only {len(answers)} sites answered. For example {example}")
    return answers


def describe_sites(deliver: Deliver, nodes: Mapping[str, int], settings: Settings, task: Task) -> list[Any]:
    def ask(question: noised_layout.Question) -> list[tuple[Terms, Any]]:
        fewest = max(1, settings.quorum * len(nodes))
        answers = ask_for_sums(deliver, nodes, settings, task, layout=question, fewest=fewest)
        return [(answer.terms, answer.noised) for answer in answers.values()]

    return _described(settings, task, ask)


def describe_shards(settings: Settings, task: Task) -> list[Any]:
    """A simulation's clients answer as sites would. Before the run has a folder, nothing is kept."""
    dataset, folder = load_dataset(shared := settings.for_clients()), _folder(settings)
    shards, allowance = partition(dataset, shared).clients, settings.privacy.only(Allowance)

    def answer(question: noised_layout.Question, shard: int) -> tuple[Terms, Any]:
        rows, groups = dataset.values[shards[shard]], patients(dataset, shards[shard])
        ledger = simulated_ledger(folder.path, shard) if folder else None
        with open_account(ledger, "", allowance, len(set(groups))) as account:
            return account.terms, noised_layout.answer(
                question, account, rows, groups, settings.columns.types
            )

    held = [shard for shard, rows in enumerate(shards) if len(rows)]
    return _described(settings, task, lambda question: [answer(question, shard) for shard in held])


def _described(settings: Settings, task: Task, ask: noised_layout.Ask) -> list[Any]:
    """It is stored, because a resumed run gets sums that were computed for this very layout."""
    folder = _folder(settings)
    if not (summary := folder and folder.read_json(_LAYOUT)):
        summary = noised_layout.agree(task, settings.columns.types, ask)
        if folder:
            folder.write_json(_LAYOUT, summary)
    return [summary]


def _folder(settings: Settings) -> RunFolder | None:
    return RunFolder(Path(settings.out)) if settings.out and Path(settings.out, "run.json").exists() else None
