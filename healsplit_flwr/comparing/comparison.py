"""Each site's test samples under its own best model, the joint model and models of the pooled data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from healsplit_flwr.comparing import holdings, rivals
from healsplit_flwr.comparing.holdings import Holdings
from healsplit_flwr.comparing.rivals import Rival, strongest
from healsplit_flwr.config import ModelSettings, Settings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.loading import patients
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import Halves, build_halves
from healsplit_flwr.models.store import load_model, read_model, with_stored_backbone
from healsplit_flwr.runs import decisions
from healsplit_flwr.runs.folder import MODEL, RunFolder, best_file
from healsplit_flwr.split.evaluation import probabilities
from healsplit_flwr.split.modes import mode_of
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.progress import tracked
from healsplit_flwr.support.seeds import derive_seed

ALONE, JOINT = "alone", "joint"
POOLED = {"pooled_logistic": rivals.LOGISTIC, "pooled_boosting": rivals.BOOSTING}


@dataclass(frozen=True)
class Comparison:
    measure: str
    """What the gain is counted in: "auc" for two classes, and else "accuracy"."""
    sites: pd.DataFrame
    overall: dict[str, Any]
    """The same for all test samples together, but without models alone. Empty at a deployed site."""
    notes: list[str]


def compare(
    run: Path, *, site_file: Path | None = None, best: bool = False, progress: bool = False
) -> Comparison:
    folder = RunFolder.open(run)
    settings, path = folder.settings(), best_file(folder.path) if best else folder.path / MODEL
    settings = settings.only(Settings, device="auto") if site_file and settings.device == "cuda" else settings
    if site_file:
        holdings.require_own_code(site_file, settings, read_model(path)[0].model.model)
    joint, task = load_model(path)
    if site_file and not folder.deployed:
        raise HealSplitError(f"{folder.path} is a simulation, in which no site.toml took part. Drop --site.")
    held = holdings.of_site(folder, task, site_file) if site_file else holdings.of_simulation(folder, task)
    dataset, sites = held.dataset, held.sites
    if not len(tested := np.concatenate([share.test for share in sites.values()])):
        raise HealSplitError("There are no test samples to compare on. They come from test-ratio.")

    def by_row(answers: np.ndarray) -> np.ndarray:
        spread = np.full((len(dataset.labels), len(task.classes)), np.nan)
        spread[tested] = answers
        return spread

    source = with_stored_backbone(read_model(path)[0].model, folder.path)
    fresh = build_halves(source, task, derive_seed(settings.seed, "initial weights"))
    plain, network = _rivals(dataset, fresh, settings)
    answers = {JOINT: by_row(_joint_answers(held, joint, fresh, tested, settings))}
    pooled = np.concatenate([share.train for share in sites.values()])
    for key, name in POOLED.items() if not site_file else ():
        if family := [rival for rival in plain if rival.name == name]:
            answers[key] = by_row(strongest(family, pooled, dataset.labels).answer(pooled, tested))

    measure, lines = "auc" if len(task.classes) == 2 else "accuracy", {}
    for name in tracked(list(sites), "Training each site's model alone", shown=progress):
        share = sites[name]
        line: dict[str, Any] = {"train": len(share.train), "test": len(share.test)}
        lines[name] = line
        if len(share.test):
            rival = strongest([*plain, *network(share.validation)], share.train, dataset.labels)
            own = {ALONE: rival.answer(share.train, share.test)} | {
                k: a[share.test] for k, a in answers.items()
            }
            labels = dataset.labels[share.test]
            line |= {"alone_model": rival.name} | _scores(own, labels, measure)
            if gain := decisions.gain(own[JOINT], own[ALONE], labels, patients(dataset, share.test)):
                line |= dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
    overall = {"train": len(pooled), "test": len(tested)}
    overall |= _scores({key: a[tested] for key, a in answers.items()}, dataset.labels[tested], measure)
    scored = [f"{key}_{score}" for score in (measure, "log_loss") for key in (ALONE, *answers)]
    columns = ["train", "test", "alone_model", "gain", "gain_low", "gain_high", *scored]
    table = pd.DataFrame(list(lines.values()), pd.Index(list(lines), name="site"), columns)
    return Comparison(measure, table, {} if site_file else overall, held.notes)


def _rivals(
    dataset: Dataset, fresh: Halves, settings: Settings
) -> tuple[list[Rival], Callable[[np.ndarray], list[Rival]]]:
    """Those from scikit-learn, and a function from a site's validation rows to its networks."""
    plain = []
    if dataset.task.kind == "table":
        plain = rivals.table_rivals(dataset)
        if fresh.frozen:  # Alone, nothing limits a site to what can be learned from sums.
            fresh = build_halves(ModelSettings(model="tabular"), dataset.task, settings.seed)
    elif fresh.frozen and len(fresh.cut_shape) == 1:
        return rivals.encoder_rivals(dataset, fresh, find_device(settings.device)), lambda _: []
    return plain, lambda validation: [rivals.network_rival(dataset, fresh, settings, validation)]


def _joint_answers(
    held: Holdings, joint: Halves, fresh: Halves, rows: np.ndarray, settings: Settings
) -> np.ndarray:
    """A frozen half's answers come from the cache."""
    mode, device = mode_of(fresh if fresh.frozen else joint), find_device(settings.device)
    model = place(nn.Sequential(mode.front, joint.server), device)
    return probabilities(model, mode.inputs(held.shared.dataset.subset(held.shared.indices[rows]), device))


def _scores(answers: dict[str, np.ndarray], labels: np.ndarray, measure: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, chances in answers.items():
        scores = decisions.score(chances, labels) | {"accuracy": float((chances.argmax(1) == labels).mean())}
        found |= {f"{key}_{name}": scores[name] for name in (measure, "log_loss") if scores[name] is not None}
    return found
