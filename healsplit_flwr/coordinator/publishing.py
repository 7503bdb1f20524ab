"""What a committed round leaves in the run folder, so that a run is usable wherever it stops."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from healsplit_flwr.coordinator.model import origin_of
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.models import Halves
from healsplit_flwr.models.store import read_model, save_backbone, save_model
from healsplit_flwr.runs.folder import BEST, BEST_SCORES, METRICS, MODEL, SCORES, VERDICTS, Line, RunFolder
from healsplit_flwr.runs.scores import best_round
from healsplit_flwr.runs.tensorboard import TensorBoardLog
from healsplit_flwr.runs.thresholds import current_choice


class Publisher:
    """Publishing a round again changes nothing, so a resumed run begins with that."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        self._metrics = folder.lines(METRICS)
        self._tensorboard = TensorBoardLog(folder.path, self._metrics) if plan.settings.tensorboard else None
        origin = origin_of(plan.settings)
        self.learned_from = set(read_model(origin)[0].learned_from if origin else ())
        self._note_sites(folder.lines(VERDICTS))
        save_backbone(folder.path, plan.halves, plan.source, plan.task)

    def publish(self, state: dict[str, Any], halves: Halves) -> None:
        plan, folder = self._plan, self._folder
        if not self._metrics or self._metrics[-1]["round"] < state["round"]:
            self._metrics += state["logs"][METRICS]
            if self._tensorboard:
                self._tensorboard.add(self._metrics[-1])
        self._note_sites(state["logs"][VERDICTS])
        halves = replace(halves, learned_from=tuple(sorted(self.learned_from)))
        choice = current_choice(folder, state.get("scores"))
        best = best_round(self._metrics, by_loss=folder.ranks_by_loss)
        is_best = bool(best and best["round"] == state["round"])
        for model, scores in [(MODEL, SCORES), *[(BEST, BEST_SCORES)] * is_best]:
            save_model(
                folder.path / model, halves, plan.settings, plan.task, choice.threshold if choice else None
            )
            if "scores" in state:
                folder.write_json(scores, {"round": state["round"], **state["scores"]})

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()

    def _note_sites(self, verdicts: Iterable[Line]) -> None:
        """Suspects count too. So does a site that only ever failed, if it may have shaped the layout."""
        laid_out = bool(self._plan.task.layout)
        self.learned_from |= {line["client"] for line in verdicts if laid_out or line["outcome"] != "failed"}
