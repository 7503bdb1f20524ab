"""Folders as people have them."""

import io
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rich.console import Console

from healsplit_flwr.config import DataSettings, load_settings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.leaks import group_warnings, label_warnings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.check import show_check
from healsplit_flwr.preflight.inspection import inspect_dataset

NAMES = [
    "cat",
    "dog",
    "Dog",
    "train",
    "test",
    "val",
    "seg_train",
    "TestSet",
    "a b",
    ".git",
    "1",
    "1.0",
    "caf\udce9",
]


def fill(root, folders, count=3):
    rng = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8)).save(
                root / folder / f"{number}.png"
            )


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set", "test_set"),
        ("train/train", "test/test"),
        ("archive/Training", "archive/Testing"),
        ("TrainSet", "TestSet"),
    ],
)
def test_split_folders_are_never_the_classes(tmp_path, load, train, test):
    fill(tmp_path, [f"{split}/{label}" for split in (train, test) for label in ("cat", "dog")])
    dataset = load("folder", tmp_path, validation_ratio=0)
    assert dataset.task.classes == ("cat", "dog") and (len(dataset.train), len(dataset.test)) == (6, 6)


@pytest.mark.parametrize("parent", ["seg_train/seg_train", "training_set", "archive/train"])
def test_a_split_beside_a_stray_folder_is_refused(tmp_path, load, parent):
    fill(tmp_path, [f"{parent}/cat", f"{parent}/dog", "unlabeled"])
    with pytest.raises(HealSplitError, match="not like a class"):
        load("folder", tmp_path)


def test_a_class_may_sound_like_a_split_or_be_named_in_latin_1(tmp_path, load):
    fill(tmp_path, ["train_station", "test_tube", os.fsdecode(b"caf\xe9")])
    assert load("folder", tmp_path).task.classes == ("caf\\xe9", "test_tube", "train_station")


def test_copies_are_named(tmp_path):
    fill(tmp_path, ["train/cat", "train/dog", "test/cat"])
    for copy in ("test/cat/9.png", "train/dog/9.png"):
        (tmp_path / copy).write_bytes((tmp_path / "train/cat/0.png").read_bytes())
    found = inspect_dataset(DataSettings(dataset="folder", data_dir=str(tmp_path), validation_ratio=0))
    (split,), (label,) = ([w for w in found.warnings if f"two {kind}" in w] for kind in ("splits", "labels"))
    assert "train/cat/0.png = test/cat/9.png" in split and "train/cat/0.png = train/dog/9.png" in label


def test_a_huge_group_and_twin_labels_are_named():
    assert "'unknown' holds 50%" in group_warnings(["unknown"] * 20 + list(map(str, range(20))))[0]
    assert "'1' and '1.0'" in label_warnings(["1", "1.0", "2"])[0]
    assert not group_warnings(list("abcd") * 2) and not label_warnings(["1", "-1", "10"])


@settings(max_examples=80)
@given(
    st.lists(st.lists(st.sampled_from(NAMES), max_size=2), min_size=1, max_size=3),
    st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from([0, 1, 6, 6])), min_size=1, max_size=3),
)
def test_a_tree_is_ready_only_if_every_class_can_be_learned(parents, classes):
    with tempfile.TemporaryDirectory() as root:
        for number, parent in enumerate(parents):
            for name, count in classes[number // 2 :]:
                fill(Path(root), [Path(*parent, name)], count)
        chosen = load_settings(
            {"dataset": "folder", "data-dir": root, "clients": 2, "image-size": 28, "strategy": "fedavg"}
        )
        if show_check(chosen, Console(file=io.StringIO())):
            plan = plan_simulation(chosen)
            learned = np.unique(plan.dataset.labels[np.concatenate(list(plan.population.holdings.values()))])
            assert len(learned) == len(plan.task.classes) > 1
