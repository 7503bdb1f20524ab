"""What a run does if its data is no longer the data that it began with."""

import copy
from typing import Any

from healsplit_flwr.aggregation.weights import find_defect, within
from healsplit_flwr.coordinator.measuring import measure
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.data.ledger import Ledger
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import LEDGER, METRICS, RunFolder
from healsplit_flwr.strategy.federation import CLIENT, SERVER

_ROUNDING = 0.01
"""How far a score may move on another processor, if that is more than one sample."""
_REMEDY = "Restore the data, or start a new run"
_NO_LEDGER = (
    "This run has no record of its samples, as earlier releases kept none. If the data has changed since it "
    "began, its scores may include trained samples."
)


def check_data(
    plan: Plan, folder: RunFolder, state: dict[str, Any] | None
) -> tuple[Ledger | None, list[str]]:
    """Return the ledger with this reading of the data, and what to warn of. `state` is the last checkpoint.

    There is no ledger where the coordinator scores on no data, or on a benchmark's.
    """
    dataset, scores_here = plan.dataset, plan.population or plan.settings.evaluation == "central"
    if not (dataset and dataset.identity and scores_here):
        return None, []
    if not state or not state["round"]:
        return Ledger.begin(dataset), []
    if not (stored := Ledger.read(folder.path / LEDGER)):
        _require_same_scores(plan, state)
        return Ledger.begin(dataset), [_NO_LEDGER]
    ledger = stored.after(dataset)
    if len(ledger.held_out) < len(stored.held_out) / 2:
        raise HealSplitError(
            f"The data has changed since this run began. Only {len(ledger.held_out):,} of its "
            f"{len(stored.held_out):,} validation and test samples are still held out as they were, and the "
            f"model may have trained on the others. {_REMEDY}."
        )
    return ledger, [ledger.warning] if ledger.changed else []


def _require_same_scores(plan: Plan, state: dict[str, Any]) -> None:
    """Without a ledger, the only trace of the held-out samples is what the last model scored on them."""
    assert plan.dataset
    halves, logged = copy.deepcopy(plan.halves), state["logs"][METRICS][0]
    for half, prefix in ((halves.client, CLIENT), (halves.server, SERVER)):
        if find_defect(weights := within(state["weights"], prefix), half.state_dict()):
            return  # The runner says what does not fit.
        half.load_state_dict(weights)
    measured = measure(plan, halves).metrics
    for key, rows in (("accuracy", plan.dataset.test), ("validation_accuracy", plan.dataset.validation)):
        then, now = logged.get(key), measured[key]
        if then is not None and now is not None and abs(now - then) > max(_ROUNDING, 1.5 / len(rows)):
            raise HealSplitError(
                f"The data has changed since this run began: the model of round {state['round']} scored "
                f"{then:.1%} on its held-out samples, and now scores {now:.1%}. {_REMEDY}."
            )
