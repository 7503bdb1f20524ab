"""Labels that are no set of classes: measurements, lists, or a column with a value for each row."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median

from healsplit_flwr.data.cells import number_readings
from healsplit_flwr.data.source import Catalog, Loaded, first_few
from healsplit_flwr.errors import HealSplitError

_FEW_FRACTIONS, _FEW_CLASSES, _FEW_SAMPLES, _LATE_START = 10, 20, 5, 10
_LIST = re.compile(r"""\[.*(?:,|[0-9.'] +[0-9']).*\]|[({]['"].*,.*[)}]""")
_HALF_OPEN = re.compile(r"\(.*,.*\]|\[.*,.*\)")
_ANYWAY = "If they really are classes, list them in the setting classes."
SEVERAL_LABELS = (
    "Multi-label data is not supported: give each sample one class, or make a run for each label."
)
MEASUREMENTS = "Regression is not supported: sort the values into a few ranges, and use those as the labels."


def require_classes(catalog: Catalog) -> None:
    counts = Counter(catalog.labels)
    examples = first_few((repr(label[:40]) for label in sorted(counts)), 3)
    if several := _several(counts):
        raise HealSplitError(f"The label {several[0][:80]!r} is a list of labels. {SEVERAL_LABELS} {_ANYWAY}")
    numbers = _numbers(list(counts))
    if _are_measurements(numbers, median(counts.values())):
        raise HealSplitError(
            f"The labels are measurements, and no classes: {examples}. {MEASUREMENTS} {_ANYWAY}"
        )
    # A few images of each of many classes are common. So many labels in a table come from a wrong column.
    if len(counts) > max(
        _FEW_CLASSES if isinstance(catalog.images, Loaded) else 1000, len(catalog.labels) / 2
    ):
        raise HealSplitError(
            f"The {len(catalog.labels):,} samples have {len(counts):,} different labels, too many for "
            f"classes: {examples}. Check that the right column holds the labels. {_ANYWAY}"
        )
    trained, tested = (
        {label for label, split in zip(catalog.labels, catalog.splits, strict=False) if split == name}
        for name in ("train", "test")
    )
    if len(trained) > 1 and len(tested) > 1 and not trained & tested:
        raise HealSplitError(
            f"The test samples are labeled {first_few(map(repr, sorted(tested)))}, and the training samples "
            f"{first_few(map(repr, sorted(trained)))}. Spell the labels alike in both."
        )


def target_warnings(classes: Sequence[str]) -> list[str]:
    warnings = [
        f"The label {name!r} is trained as a class. If it stands for no label, leave those cells empty."
        for name in classes
        if name.lower() in ("na", "n/a", "#n/a", "<na>", "nan", "null", "-", ".") or name == "None"
    ]
    if len(numbers := _numbers(classes)) > _FEW_CLASSES and max(numbers) > len(numbers):
        warnings.append(
            f"The labels are {len(numbers):,} numbers from {min(numbers):g} to {max(numbers):g}. Each is a "
            "class of its own, and their order counts for nothing."
        )
    return warnings


def _numbers(labels: Sequence[str]) -> list[float]:
    """Nothing, unless nearly all labels are numbers."""
    readings = (number_readings(label) for label in labels)
    numbers = [n for first, second in readings if (n := second if first is None else first) is not None]
    return numbers if len(numbers) >= 0.9 * len(labels) else []


def _are_measurements(numbers: Sequence[float], samples_each: float) -> bool:
    """Ids of classes run from about 0 with few holes. Codes lie far apart, and each has several samples."""
    if len(numbers) > _FEW_FRACTIONS and any(number % 1 for number in numbers):
        return True
    if len(numbers) <= _FEW_CLASSES:
        return False
    if max(numbers) - min(numbers) < 2 * len(numbers):  # Such as ages or years.
        return min(numbers) >= _LATE_START
    return samples_each < _FEW_SAMPLES


def _several(labels: Counter[str]) -> list[str]:
    """A name may hold a comma or a space, so those make a list only if its parts are labels too."""
    listed = [label for label in labels if _LIST.fullmatch(label[:100] + label[-1:])]
    # Ranges are cut so that one of them holds both its ends, as in [0,10] beside (10,20].
    if len(listed) > any(map(_HALF_OPEN.fullmatch, labels)):
        return listed
    for separator, fewest in ((r"\s*[,;|]\s*", 1), (r"\s*\+\s*|\s+", 3)):
        parts = {label: found for label in labels if len(found := set(re.split(separator, label))) > 1}
        shared = Counter(part for label, found in parts.items() if re.search("[;|]", label) for part in found)
        joined = [name for name, found in parts.items() if all(p in labels or shared[p] > 1 for p in found)]
        if len(joined) >= fewest:
            return joined
    return []
