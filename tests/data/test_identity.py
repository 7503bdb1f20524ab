"""A sample keeps its split and its simulated site, wherever it stands and whatever stands beside it."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.loading import forget_datasets, load_dataset
from healsplit_flwr.data.partitions import partition
from tests.helpers.rows import patients, questions


def fates(path, dataset="table", **options):
    """Each sample's split, or its client if it is trained on."""
    forget_datasets()
    settings = DataSettings(
        dataset=dataset, data_dir=str(path), **{"clients": 4, "root_samples": 0} | options
    )
    data = load_dataset(settings)
    dealt, fate = partition(data, settings), np.empty(len(data.labels), object)
    parts = [("test", data.test), ("validation", data.validation), ("root", dealt.root)]
    for name, rows in [*parts, *zip(dealt.names, dealt.clients, strict=True)]:
        fate[rows] = name
    return pd.Series(fate, [data.name(row) for row in range(len(fate))])


@pytest.fixture
def fates_of(tmp_path):
    """By the frame's index, which is not written."""

    def call(frame, dataset="table", **options):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return fates(tmp_path / "data.csv", dataset, **options).set_axis(frame.index).sort_index()

    return call


def shuffled(frame, seed=0):
    return frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)


def distinct(size):
    return patients(size).assign(weight=np.random.default_rng(1).normal(70, 9, size))


@pytest.mark.parametrize("rule", ["iid", "q", "dirichlet", "site"])
def test_rows_keep_their_fates_when_others_are_sorted_inserted_and_deleted(fates_of, rule):
    frame = distinct(700)
    before, after = fates_of(frame[:600], partition=rule), fates_of(shuffled(frame[50:]), partition=rule)
    assert before[50:].equals(after[:550])
    assert 90 < (before == "test").sum() < 150 and before.nunique() == 6


def test_the_root_changes_only_by_new_rows_that_take_a_place_in_it(fates_of):
    frame = distinct(600)
    before, after = (fates_of(part, root_samples=40) for part in (frame[:500], shuffled(frame)))
    assert (after == "root").sum() == 40 and (before[after[:500] == "root"] == "root").all()


def test_texts_keep_their_fates(fates_of):
    frame = questions().drop_duplicates("text")
    assert fates_of(frame[20:], "text").equals(fates_of(shuffled(frame), "text")[20:])


def test_a_row_that_is_relabeled_by_hand_stays_where_it_is(fates_of):
    frame = distinct(400)
    assert fates_of(frame).equals(fates_of(frame.assign(label=frame["label"].where(frame.index > 40, "ill"))))


def test_with_an_id_a_row_may_be_edited_and_a_column_left_out(fates_of):
    frame = distinct(400).assign(patient=[f"p{number}" for number in range(400)])
    edited = shuffled(frame.assign(age=frame["age"] + 1).drop(columns="pain"))
    assert fates_of(frame, columns={"id": "patient"}).equals(fates_of(edited, columns={"id": "patient"}))


def test_a_group_keeps_its_side_when_it_grows(fates_of):
    frame = distinct(900).assign(group=[f"g{number % 300}" for number in range(900)])
    before, after = (fates_of(part) == "test" for part in (frame[:600], shuffled(frame)))
    assert before.equals(after[:600]) and (after.groupby(frame["group"]).nunique() == 1).all()


def test_rows_that_repeat_by_nature_are_split_like_any_others(fates_of):
    frame = patients(800)[["pain", "label"]]
    first, second = (frame.assign(fate=fates_of(part)).value_counts() for part in (frame, shuffled(frame)))
    assert first.sort_index().equals(second.sort_index()) and len(first) == 4 * 6


def test_no_copy_of_a_text_that_is_trained_on_is_held_out(fates_of):
    texts = questions(200)
    sides = fates_of(pd.concat([texts, texts]), "text").str.replace(r"client.*", "train", regex=True)
    assert sides.nunique() == 3 and sides.groupby(level=0).nunique().max() == 1


def test_no_client_is_left_with_less_than_half_of_its_share(fates_of):
    sizes = fates_of(distinct(200), clients=50, test_ratio=0, validation_ratio=0).value_counts()
    assert len(sizes) == 50 and sizes.min() == 2


@pytest.mark.parametrize("dataset", ["folder", "manifest"])
def test_images_keep_their_fates_when_they_are_renamed_moved_and_joined_by_others(tmp_path, dataset):
    def written(folder, numbers, name):
        paths = {number: name(number) for number in numbers}
        for number, path in paths.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), number).save(folder / path)
        rows = [(path, path[0]) for path in paths.values()]
        pd.DataFrame(rows, columns=["path", "label"]).to_csv(folder / "list.csv", index=False)
        found = fates(folder / "list.csv" if dataset == "manifest" else folder, dataset, image_size=28)
        return [found[paths[number]] for number in range(200)]

    before = written(tmp_path / "a", range(200), lambda n: f"{n % 2}/{n}.png")
    assert before == written(tmp_path / "b", range(230)[::-1], lambda n: f"{(n > 5) * n % 2}/{999 - n}.png")


def test_arrays_keep_their_fates(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(300, 2, 3)), np.arange(300) % 2
    np.savez(tmp_path / "a.npz", x_train=x[:280], y_train=y[:280])
    np.savez(tmp_path / "b.npz", x_train=x[::-1], y_train=y[::-1])
    assert (
        fates(tmp_path / "a.npz", "arrays").tolist() == fates(tmp_path / "b.npz", "arrays").tolist()[:19:-1]
    )


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({}, "f8e2b4d0eb99"),
        ({"partition": "q", "clients": 27}, "853e541ba807"),
        ({"partition": "dirichlet"}, "eb0348acf09e"),
        ({"odd_site": {"size": 3}}, "00296dc3a33d"),
    ],
)
def test_a_benchmark_is_split_and_dealt_as_for_the_published_figures(monkeypatch, options, digest):
    monkeypatch.undo()  # The shared cache has these digits already.
    data = load_dataset(settings := DataSettings(**options))
    dealt = partition(data, settings)
    parts = [data.train, data.validation, data.test, dealt.root, *dealt.clients]
    assert hashlib.sha256(b"|".join(p.astype("<i8").tobytes() for p in parts)).hexdigest()[:12] == digest
