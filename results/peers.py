"""Other tools, given all of a run's data in one place. Each answers in the form of summary.json."""

from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
import torch
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from healsplit_flwr.config import AttackSettings, ModelSettings, TrainingSettings
from healsplit_flwr.coordinator.plan import Plan, plan_simulation
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import Line, RunFolder
from healsplit_flwr.site.client import Client
from healsplit_flwr.site.deposits import all_samples
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.site.local_data import load_local_data
from healsplit_flwr.transport.channel import Endpoint
from healsplit_flwr.transport.messages import Order, Role, Run

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3)
_FILTERS = ("prune_by_noise_rate", "prune_by_class", "both", "confident_learning", "predicted_neq_given")
_CODED_CATEGORIES = ["chest_pain", "rest_ecg", "st_slope", "thal"]
"""The heart table gives these as numbers."""


def cleanlab(run: RunFolder) -> Line:
    """Its best F1 over all its filters and several penalties, chosen with knowledge of the truth."""
    from cleanlab.filter import find_label_issues

    features, labels, wrong = as_sent(plan_simulation(run.settings()))
    if wrong.sum() != (run.summary() or {})["findings"]["scores"]["wrong"]:
        raise HealSplitError(f"cleanlab would not get the labels that {run.path} was given.")
    chances = [
        cross_val_predict(LogisticRegression(C=c, max_iter=500), features, labels, method="predict_proba")
        for c in _PENALTIES
    ]
    found = (find_label_issues(labels, p, filter_by=name, n_jobs=1) for p, name in product(chances, _FILTERS))
    return {"findings": {"scores": {"f1": max(f1_score(wrong, flags) for flags in found)}}}


def as_sent(plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features and labels that the clients of a frozen half deposit, and which labels are wrong."""
    assert plan.population and plan.dataset
    features, labels = [], []
    for name in plan.population.shards:
        samples = all_samples(_client(plan, name))
        smashed, declared = samples.batch(torch.arange(len(samples)))
        features.append(smashed.numpy())
        labels.append(declared.numpy())
    dataset, rows = plan.dataset, np.concatenate(list(plan.population.holdings.values()))
    true = (dataset.labels if dataset.true_labels is None else dataset.true_labels)[rows]
    return normalize(np.concatenate(features)), np.concatenate(labels), np.concatenate(labels) != true


def _client(plan: Plan, name: str) -> Client:
    assert plan.population
    shared, role = plan.settings.for_clients(), Role(main_server="", shard=plan.population.shards[name])
    if name in plan.population.attackers:
        role.attack = plan.settings.only(AttackSettings)
    order = Order(
        round=1,
        client=name,
        token="",
        timeout=0,
        proximal_mu=0,
        settings=shared,
        task=plan.task,
        mode=plan.mode.name,
        frozen=plan.mode.digest,
    )
    share, model = load_local_data(plan.task, role, shared, Run(), Gate(None)), shared.only(ModelSettings)
    return Client(order, role, Endpoint(""), share, model, shared.only(TrainingSettings), {}, Gate(None))


def logistic_regression(run: RunFolder) -> Line:
    """On a table with two classes, with the run's own split."""
    settings = run.settings()
    dataset = plan_simulation(settings).dataset
    assert dataset
    table = pd.read_csv(settings.data_dir, na_values="?").drop(columns="site", errors="ignore")
    labels = table.pop("label").to_numpy()
    coded = dict.fromkeys(table.columns.intersection(_CODED_CATEGORIES), "category")
    rows = pd.get_dummies(table.astype(coded)).to_numpy(float)
    model = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), StandardScaler(), LogisticRegression()
    ).fit(rows[dataset.train], labels[dataset.train])
    rows, labels = rows[dataset.test], labels[dataset.test]
    return {
        "accuracy": model.score(rows, labels),
        "auc": roc_auc_score(labels, model.decision_function(rows)),
    }


PEERS: dict[str, Callable[[RunFolder], Line]] = {"cleanlab": cleanlab, "scikit-learn": logistic_regression}
