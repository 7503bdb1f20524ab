"""Storing a threshold with a finished run's models."""

from dataclasses import asdict

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.store import read_model, store_threshold
from healsplit_flwr.runs.folder import BEST, BEST_SCORES, MODEL, SCORES, THRESHOLD, RunFolder
from healsplit_flwr.runs.thresholds import Choice, Goal, choose, current_choice


def decide(
    folder: RunFolder, *, sensitivity: float | None, precision: float | None, positive_class: str | None
) -> tuple[Choice, list[str]]:
    """Give the last and the best model each its own threshold. Return the last one's, and warnings."""
    if (sensitivity is None) == (precision is None):
        raise HealSplitError("Ask for either a sensitivity or a precision, such as 0.9.")
    least = sensitivity if precision is None else precision
    if least is None or not 0 < least <= 1:
        raise HealSplitError(
            f"A sensitivity or precision is above 0 and at most 1, such as 0.9, not {least}."
        )
    with folder.locked():
        if not (summary := folder.summary()):
            raise HealSplitError(f"{folder.path} has not finished. Resume it first.")
        if len(classes := read_model(folder.path / MODEL)[0].task.classes) != 2:
            raise HealSplitError(f"A threshold decides between two classes, and this run has {len(classes)}.")
        positive = positive_class or summary.get("positive_class") or classes[1]
        goal = Goal(positive, "sensitivity" if precision is None else "precision", float(least))
        choice = choose(folder.read_json(SCORES) or {"classes": classes}, goal)
        folder.write_json(THRESHOLD, asdict(goal))
        store_threshold(folder.path / MODEL, choice.threshold)
        if not (folder.path / BEST).exists():
            return choice, []
        best = current_choice(folder, folder.read_json(BEST_SCORES))
        store_threshold(folder.path / BEST, best.threshold if best else None)
    return choice, [] if best else ["The best round's model has no such threshold, so --best uses none."]


def undecide(folder: RunFolder) -> None:
    """Have the models answer with the likelier class again."""
    with folder.locked():
        for path in (folder.path / MODEL, folder.path / BEST):
            if path.exists():
                store_threshold(path, None)
        (folder.path / THRESHOLD).unlink(missing_ok=True)
