"""The test scores by class and by site, as tables. They are empty for a run that has no scores.json."""

import numpy as np
import pandas as pd

from healsplit_flwr.runs.decisions import NAMES
from healsplit_flwr.runs.folder import SCORES, RunFolder


def confusion_table(folder: RunFolder) -> pd.DataFrame:
    scores = folder.read_json(SCORES) or {"classes": [], "confusion": np.zeros((0, 0), int)}
    true, predicted = (pd.Index(scores["classes"], name=name) for name in ("true", "predicted"))
    return pd.DataFrame(scores["confusion"], index=true, columns=predicted)


def class_table(folder: RunFolder) -> pd.DataFrame:
    confusion = confusion_table(folder)
    right = pd.Series(np.diag(confusion), confusion.index.rename("class"))
    sizes, answered = confusion.sum(axis=1).to_numpy(), confusion.sum().to_numpy()
    scores = {"precision": right / answered, "recall": right / sizes, "f1": 2 * right / (sizes + answered)}
    return pd.DataFrame({"test_samples": sizes, **scores})


def site_table(folder: RunFolder) -> pd.DataFrame:
    sites = (folder.read_json(SCORES) or {}).get("sites", {})
    table = pd.DataFrame.from_dict(sites, orient="index", columns=["test_samples", "accuracy", *NAMES])
    return table.astype(dict.fromkeys(("accuracy", *NAMES), float)).rename_axis("client")
