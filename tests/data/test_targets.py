import pytest

from healsplit_flwr.data.leaks import label_warnings
from healsplit_flwr.data.source import Catalog, Loaded
from healsplit_flwr.data.targets import require_classes
from healsplit_flwr.errors import HealSplitError


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{n / 4}" for n in range(40)] * 9, "measurements"),
        ([f"{n},5" for n in range(40)] * 9, "measurements"),
        ([f"{n * 500}" for n in range(40)] * 2, "measurements"),
        ([str(age) for age in range(18, 60)] * 9, "measurements"),
        (["('a', 'b')", "('a',)"], "Multi-label"),
        (["{'a', 'b'}", "{'a'}"], "Multi-label"),
        ([f"note {n}" for n in range(40)], "too many for classes"),
        (["['a', 'b']", "['a']"], "Multi-label"),
        (["[0 1 1]", "[1 0 0]"], "Multi-label"),
        (["cat", "dog", "cat, dog"], "Multi-label"),
        (["mass|edema", "mass|hernia", "edema|hernia"], "Multi-label"),
        (["a", "b", "c", "a b", "b c", "a c"], "Multi-label"),
    ],
)
def test_what_is_no_set_of_classes_is_refused_by_name(labels, message):
    with pytest.raises(HealSplitError, match=message):
        require_classes(Catalog(Loaded(None), labels))


@pytest.mark.parametrize(
    "labels",
    [
        [str(n) for n in range(100)] * 2,
        [f"{n / 2}" for n in range(1, 11)] * 5,
        ["cyst, benign", "cyst, malignant", "tumor, benign"],
        ["hot", "dog", "hot dog"],
        ["[0,10]", "(10,20]"],
        [str(n * 40) for n in range(1, 28)] * 5,
        ["(0, 10]", "(10, 20]", "[70-80)", "<=50K", ">50K"],
    ],
)
def test_odd_classes_are_still_classes(labels):
    require_classes(Catalog([], labels))


def test_labels_that_differ_between_the_splits_are_named():
    with pytest.raises(HealSplitError, match=r"'high\.', 'low\.'.*'high', 'low'"):
        require_classes(Catalog([], ["low", "high", "low.", "high."], ["train"] * 2 + ["test"] * 2))
    assert "'low' and 'low.'" in label_warnings(["high", "low", "low."])[0]


def test_a_label_that_reads_like_a_gap_is_warned_of():
    assert "'NA' is trained as a class" in label_warnings(["NA", "b"])[0] and not label_warnings(["a", "b"])
