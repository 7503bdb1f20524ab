import numpy as np
import pytest
import torch

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.inspection import inspect_dataset


def inspect(folder, **options):
    return inspect_dataset(DataSettings(dataset="folder", data_dir=str(folder), **options))


@pytest.fixture
def pets(tmp_path, paint):
    for number in range(10):
        paint(f"pets/cat/{number}.PNG", 0)
        paint(f"pets/dog/litter/{number}.Jpg", 255)
    return tmp_path / "pets"


def test_class_folders_are_split_and_batched(pets, load):
    dataset = load("folder", pets, validation_ratio=0.25)
    assert dataset.task.classes == ("cat", "dog")
    assert [set(dataset.labels[p]) for p in (dataset.train, dataset.validation, dataset.test)] == [{0, 1}] * 3
    images, labels = dataset.subset(range(5, 15)).batch(torch.tensor([9, 0]))
    assert images.shape == (2, 3, 64, 64)
    assert labels.tolist() == [1, 0] and images[:, 0, 0, 0].tolist() == [2.0, -2.0]


def test_split_folders_are_obeyed_and_share_one_class_list(tmp_path, load, paint):
    for shade, name in enumerate(["Train/a", "Train/b", "val/a", "test/b"]):
        paint(f"{name}/x.png", shade)
    dataset = load("folder", tmp_path)
    shades = [
        dataset.values[rows, 0, 0, 0].tolist() for rows in (dataset.train, dataset.validation, dataset.test)
    ]
    assert shades == [[0, 1], [2], [3]] and dataset.labels[dataset.test].tolist() == [1]


def test_train_without_test_gives_up_a_test_split(pets, tmp_path, load):
    pets.rename(tmp_path / "train")
    assert 2 <= len(load("folder", tmp_path).test) <= 8
    assert len(load("folder", tmp_path, test_ratio=0).test) == 0


def test_train_can_be_a_class(tmp_path, load, paint):
    paint("train/1.png")
    paint("bus/1.png")
    assert load("folder", tmp_path).task.classes == ("bus", "train")


def test_the_federation_list_sets_the_ids(pets, load):
    assert load("folder", pets, classes="dog,bird,cat").labels.tolist() == [2] * 10 + [0] * 10
    with pytest.raises(HealSplitError, match="not among the classes: 'cat'"):
        load("folder", pets, classes="dog,bird")


def test_an_empty_class_keeps_its_id_and_is_reported(pets):
    (pets / "cow").mkdir()
    (pets / "cat/notes.txt").touch()
    (pets / "cat/._0.PNG").touch()
    found = inspect(pets)
    assert found.dataset.task.classes == ("cat", "cow", "dog") and not found.unreadable
    assert found.warnings[0] == "Left out, as not an image in a class folder: cat/notes.txt."
    assert found.warnings[-1] == "The class 'cow' has no readable images."


def test_a_corrupt_image_stops_a_run_unless_skipped(pets, load):
    (pets / "cat/3.PNG").write_text("oops")
    with pytest.raises(HealSplitError, match=r"(?s)1 of 20 images.*3\.PNG.*skip-unreadable"):
        load("folder", pets)
    dataset = load("folder", pets, skip_unreadable=True)
    assert np.array_equal(dataset.values[:, 0, 0, 0], dataset.labels * 255) and len(dataset.labels) == 19


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["1.png"], "no class folders"),
        (["train/1.png", "test/1.png"], "no class folders"),
        (["cat/1.png"], "only one class"),
        (["train/cat/1.png", "dog/1.png"], "unclear which folders are classes"),
        (["train/cat/1.png", "test/Cat/1.png"], "letter case"),
    ],
)
def test_unusable_layouts(tmp_path, load, paint, files, message):
    for name in files:
        paint(name)
    with pytest.raises(HealSplitError, match=message):
        load("folder", tmp_path)


@pytest.mark.parametrize("layout", ["{site}/{label}", "{site}/train/{label}", "train/{site}/{label}"])
def test_sites_above_the_classes_are_read_as_sites_or_refused(tmp_path, paint, load, layout):
    for site in ("north", "south"):
        for label in ("cat", "dog"):
            paint(layout.format(site=site, label=label) + "/1.png")
    with pytest.raises(HealSplitError, match=r"north, south .* look like sites"):
        load("folder", tmp_path)
    data = load("folder", tmp_path, partition="site")
    assert data.task.classes == ("cat", "dog") and data.sites.tolist() == ["north", "north", "south", "south"]


def test_classes_with_the_same_subfolders_are_read_once_they_are_named(tmp_path, paint, load):
    for name in ("cat/2023/1.png", "cat/2024/2.png", "dog/2024/3.png"):
        paint(name)
    assert load("folder", tmp_path, classes="cat,dog").labels.tolist() == [0, 0, 1]


def test_sites_may_share_a_test_set(tmp_path, paint, load):
    for name in ("train/north/cat/1.png", "train/south/dog/2.png", "test/cat/3.png"):
        paint(name)
    data = load("folder", tmp_path, partition="site")
    assert data.sites[data.test].tolist() == [""] and data.sites[data.train].tolist() == ["north", "south"]


def test_a_stray_image_does_not_turn_sites_into_classes(tmp_path, paint, load):
    for name in (
        "north/logo.png",
        *(f"{site}/{label}/{n}.png" for site in ("north", "south") for label in "ab" for n in "123"),
    ):
        paint(name)
    with pytest.raises(HealSplitError, match="look like sites"):
        load("folder", tmp_path)
    data = load("folder", tmp_path, partition="site")
    assert data.task.classes == ("a", "b") and "north/logo.png" in data.notes[0]
    assert load("folder", tmp_path, nested_classes=True).task.classes == ("north", "south")
