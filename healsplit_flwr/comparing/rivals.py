"""The models that the joint one is held against. Samples are named by their rows in one data set."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from torch import nn

from healsplit_flwr.config import Settings, TrainingSettings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.kinds.table import MOST_CATEGORIES, Frame
from healsplit_flwr.models import Halves
from healsplit_flwr.runs.decisions import losses
from healsplit_flwr.split.evaluation import batches, probabilities
from healsplit_flwr.split.loop import train_locally
from healsplit_flwr.split.modes import mode_of
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed

LOGISTIC, BOOSTING, NETWORK = "logistic regression", "boosting", "network"
_FOLDS, _ENOUGH_HELD_OUT = 5, 2000
_CAUTIOUS = {"max_depth": 3, "learning_rate": 0.05, "max_iter": 150, "l2_regularization": 5}


@dataclass(frozen=True)
class Rival:
    name: str
    answer: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Learns from the first rows, and gives probabilities (samples, classes) for the second."""


def strongest(rivals: Sequence[Rival], rows: np.ndarray, labels: np.ndarray) -> Rival:
    """By cross-validated log loss on `rows`. Many samples need fewer folds."""
    if len(rivals) == 1 or len(rows) < _FOLDS:
        return rivals[0]
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[labels[rows].argsort(kind="stable")]
    count = min(_FOLDS, -(-_FOLDS * _ENOUGH_HELD_OUT // len(rows)))
    folds = [np.arange(len(rows)) % _FOLDS == fold for fold in range(count)]

    def loss(rival: Rival) -> float:
        each = (losses(rival.answer(rows[~out], rows[out]), labels[rows[out]]).sum() for out in folds)
        return float(np.nan_to_num(sum(each), nan=np.inf))

    return min(rivals, key=loss)


def table_rivals(dataset: Dataset) -> list[Rival]:
    """They read the file's own columns, and so keep what the federation's layout leaves out."""
    frame: Frame = dataset.unarranged
    cells = pd.DataFrame(dict(enumerate(frame.columns.values())))
    named = np.array([values.dtype == object for values in frame.columns.values()])
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=MOST_CATEGORIES, sparse_output=False)
    filled = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)

    def rival(name: str, numbers: Any, model: Any) -> Rival:
        steps = make_pipeline(make_column_transformer((numbers, ~named), (categories, named)), model)
        return Rival(name, partial(_answer, steps, cells.take, dataset))

    scaled = make_pipeline(filled, StandardScaler())
    return [
        *(rival(LOGISTIC, scaled, LogisticRegression(C=c, max_iter=500)) for c in (1, 0.1, 0.01, 100)),
        *(
            rival(BOOSTING, filled, HistGradientBoostingClassifier(random_state=0, **options))
            for options in ({}, _CAUTIOUS)
        ),
    ]


def encoder_rivals(dataset: Dataset, halves: Halves, device: str) -> list[Rival]:
    """Linear heads on the vectors of a frozen client half."""
    encoded = mode_of(halves).inputs(dataset.whole(), device, progress=True)
    features = np.concatenate([vectors.numpy() for vectors, _ in batches(encoded, 1024)])
    heads = (
        make_pipeline(StandardScaler(with_std=False), Normalizer(), LogisticRegression(C=c, max_iter=200))
        for c in (10, 1, 100, 1000)
    )
    return [Rival(LOGISTIC, partial(_answer, head, features.__getitem__, dataset)) for head in heads]


def network_rival(dataset: Dataset, fresh: Halves, settings: Settings, validation: np.ndarray) -> Rival:
    """It trains for the run's rounds on all of its samples, and keeps the round that validates best."""
    mode, device = mode_of(fresh), find_device(settings.device)

    def answer(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        model = place(copy.deepcopy(nn.Sequential(mode.front, fresh.server)), device)
        train, held_out = (mode.inputs(dataset.subset(rows), device) for rows in (known, validation))
        steps = settings.local_epochs * -(-len(known) // settings.batch_size)
        (front, back), lowest, kept = model.children(), np.inf, model
        for number in range(1, settings.rounds + 1):
            training = settings.only(TrainingSettings, learning_rate=settings.rate_in(number))
            seed = derive_seed(settings.seed, "alone", number)
            trained = train_locally(front, back, train, training, steps=steps, seed=seed)
            for half, weights in zip((front, back), trained, strict=True):
                half.load_state_dict(weights)
            if not len(validation):
                continue
            if (loss := losses(probabilities(model, held_out), dataset.labels[validation]).mean()) < lowest:
                lowest, kept = loss, copy.deepcopy(model)
        return probabilities(kept, mode.inputs(dataset.subset(asked), device))

    return Rival(NETWORK, answer)


def _answer(
    steps: Any, take: Callable[[np.ndarray], Any], dataset: Dataset, known: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """A class that it has never seen gets the chance of one more sample."""
    counts = np.bincount(labels := dataset.labels[known], minlength=len(dataset.task.classes))
    chances = np.tile(np.maximum(counts, 1) / (len(known) + 1), (len(asked), 1))
    if np.count_nonzero(counts) > 1:
        model = clone(steps)
        if counts[counts > 0].min() < _FOLDS and "early_stopping" in model[-1].get_params():
            model[-1].set_params(early_stopping=False)  # It would hold out a part of every class.
        with warnings.catch_warnings(action="ignore"):  # One that does not converge loses to one that does.
            chances[:, counts > 0] = model.fit(take(known), labels).predict_proba(take(asked))
    return chances / chances.sum(1, keepdims=True)
