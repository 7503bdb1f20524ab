"""What would flatter a score or mislead a model: copies, huge groups, twin labels and telling columns."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.kinds.base import MOSTLY_DISTINCT
from healsplit_flwr.data.kinds.table import Frame
from healsplit_flwr.data.source import first_few
from healsplit_flwr.data.targets import target_warnings

_FEWEST_ROWS, _MOST_ROWS = 30, 20_000
_LARGE_GROUP, _FEWEST_IN_GROUP = 0.2, 10
_DISTINCT = 0.95
_FEW_TEXTS = 10
_PROSE = re.compile(r"[^\W\d]\S* +\S*[^\W\d]|[^\x00-\x7f]{3}")
"""Two words, or a script that may have no spaces."""
_IMAGE = re.compile(r"\.(?:jpe?g|jfif|png|bmp|gif|tiff?|webp|p[gp]m|dcm|dicom)$")
_GIVEAWAY = 0.95
"""The part of the majority class's errors that one column alone removes."""


def copy_warnings(dataset: Dataset) -> list[str]:
    """Of images and texts. The rows of a table may repeat by nature."""
    if not dataset.names or dataset.task.kind not in ("image", "text"):
        return []
    first: dict[bytes, tuple[int, str]] = {}
    found: dict[str, list[str]] = {"in two splits, which flatters the score": [], "under two labels": []}
    leaked, relabeled = found.values()
    for split in ("train", "validation", "test"):
        for row in getattr(dataset, split).tolist():
            content = hashlib.sha256(np.asarray(dataset.values[row]).tobytes()).digest()
            twin, other = first.setdefault(content, (row, split))
            pair = f"{dataset.name(twin)} = {dataset.name(row)}"
            leaked += [pair] if other != split else []
            relabeled += [pair] if dataset.labels[twin] != dataset.labels[row] else []
    return [f"Identical samples stand {how}: {first_few(pairs)}." for how, pairs in found.items() if pairs]


def repeat_warnings(contents: np.ndarray, noun: str) -> list[str]:
    """A table that was pasted twice cannot be told from one whose rows repeat by nature."""
    if (distinct := len(np.unique(contents))) >= MOSTLY_DISTINCT * len(contents):
        return []
    return [
        f"{1 - distinct / len(contents):.0%} of the {noun} repeat another. If they are copies, remove them: "
        "they can flatter the score, and with so many the findings may not list them as duplicates."
    ]


def group_warnings(groups: Sequence[str]) -> list[str]:
    return [
        f"The group {name!r} holds {size / len(groups):.0%} of the samples, and all of them go to one split. "
        "If it stands for unknown, leave those cells empty."
        for name, size in Counter(filter(None, groups)).most_common(1)
        if size >= max(_LARGE_GROUP * len(groups), _FEWEST_IN_GROUP)
    ]


def label_warnings(classes: Sequence[str]) -> list[str]:
    spellings: dict[object, list[str]] = {}
    for name in classes:
        spellings.setdefault(_meaning(name), []).append(repr(name))
    twins = first_few(" and ".join(names) for names in spellings.values() if len(names) > 1)
    alike = [f"These labels look alike, but are trained as different classes: {twins}."] if twins else []
    return alike + target_warnings(classes)


def _meaning(label: str) -> object:
    try:
        return float(label.replace(",", "."))
    except ValueError:
        folded = unicodedata.normalize("NFKC", label).casefold().strip(".,;:\"'")
        return re.sub(r"[\s_\u200b-\u200f\ufeff]|\b-\b", "", folded)


def column_warnings(frame: Frame, labels: Sequence[str]) -> list[str]:
    rows = np.arange(len(labels))[:: len(labels) // _MOST_ROWS + 1]
    classes, warnings = np.unique([labels[row] for row in rows], return_inverse=True)[1], []
    for name, values in frame.columns.items() if len(rows) >= _FEWEST_ROWS else ():
        if remedy := other_kind(name, values):
            warnings.append(f"{remedy} Otherwise name it in columns.ignore.")
        elif frame.forms[name].type != "date" and is_id(name, values):
            warnings.append(f"The column {name!r} looks like an id. Name it in columns.id or columns.ignore.")
        elif _gives_away(values[rows], classes):
            warnings.append(
                f"The column {name!r} gives the label away. If it is unknown when you predict, name it in "
                "columns.ignore."
            )
    return warnings


def other_kind(name: str, values: np.ndarray) -> str:
    """What to do if a table's column holds the real samples: texts, or the paths of images."""
    given = values[values != ""][:_MOST_ROWS].tolist() if values.dtype == object else []
    if len(distinct := set(given)) <= max(_FEW_TEXTS, len(given) / 2):
        return ""
    if np.mean([bool(_IMAGE.search(value)) for value in distinct]) > 0.5:
        return (
            f"The column {name!r} lists images. To use them, name it path and the labels' column "
            "label, and set dataset to manifest."
        )
    if np.mean([bool(_PROSE.search(value)) for value in distinct]) > 0.5:
        return f"The column {name!r} holds texts. To use them, set columns.text to it and dataset to text."
    return ""


def is_id(name: str, values: np.ndarray) -> bool:
    given = values[values != ""] if values.dtype == object else values[~np.isnan(values)]
    if len(given) < _FEWEST_ROWS or len(set(given.tolist())) < _DISTINCT * len(given):
        return False
    if values.dtype == object:
        return True
    # An amount is often distinct too, but neither in order nor dense.
    counts = (np.diff(given) > 0).mean() > _DISTINCT or np.ptp(given) < 2 * len(given)
    return bool((given % 1 == 0).all() and (counts or name.split("_")[-1] in ("id", "no", "nr", "number")))


def _gives_away(values: np.ndarray, classes: np.ndarray) -> bool:
    """Guess each row's label from the row that is next by this column, with ties in a random order."""
    codes = np.unique(values, return_inverse=True)[1]
    ordered = classes[np.lexsort((np.random.default_rng(0).random(len(codes)), codes))]
    wrong = (ordered[1:] != ordered[:-1]).sum() - classes.max()
    return bool(classes.max() and wrong <= (1 - _GIVEAWAY) * (len(classes) - np.bincount(classes).max()))
