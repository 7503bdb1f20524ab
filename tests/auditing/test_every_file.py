"""Validation and test samples get findings too, and a site gets them under its own names for the classes."""

import shutil

import pandas as pd
import pytest

from healsplit_flwr import open_run
from healsplit_flwr.data.loading import forget_datasets
from tests.helpers.hosts_main_server import SITES
from tests.helpers.local import run_locally
from tests.helpers.pretrained import shop_settings
from tests.helpers.sites import deploy
from tests.helpers.sums import TABLE, run_on_sums  # noqa: F401


def manifest(photos, path, *, spoiled):
    """Bern calls a fifth of its red training photos blue, and may do so with two held-out ones."""
    table = pd.DataFrame(
        {"path": file, "site": file.parts[-3], "true_label": file.parts[-2], "number": int(file.stem[-2:])}
        for file in sorted(photos.glob("[bc]*/*/*.png"))
    )
    split = pd.cut(table["number"], [-1, 23, 26, 29], labels=["train", "validation", "test"])
    wrong = (table["site"] + table["true_label"] == "bernred") & table["number"].isin([*range(5), *spoiled])
    table.assign(split=split, label=table["true_label"].mask(wrong, "blue")).to_csv(path, index=False)
    return {"dataset": "manifest", "data-dir": str(path), "findings": "share", "rounds": 1}


@pytest.mark.parametrize("frozen", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_held_out_files_are_judged_and_change_nothing_else(control, photos, vit, tmp_path, frozen):
    def run(name, spoiled, **changes):
        chosen = shop_settings(photos, vit if frozen else "cnn", **{"image-size": 32})
        chosen |= manifest(photos, tmp_path / f"{name}.csv", spoiled=spoiled) | changes
        return open_run(run_locally(control, tmp_path / name, chosen).path)

    clean, spoiled = run("clean", []), run("spoiled", [25, 28])
    assert {site["samples"] for site in spoiled.summary["findings"]["sites"].values()} == {120}
    assert spoiled.summary["findings"]["scores"]["held_out"] == {"wrong": 2, "reported": 2, "found": 2}
    new = spoiled.findings["sample"].str.contains("bern/red/photo-red-2[58]")
    assert spoiled.findings["suggested_label"][new].tolist() == ["red", "red"]
    assert spoiled.findings[~new].reset_index(drop=True).equals(clean.findings) and len(clean.findings) >= 5
    assert spoiled.summary["findings"]["wrong_labels"] == clean.summary["findings"]["wrong_labels"]


def test_a_site_maps_its_own_labels_and_hears_of_its_test_files_under_them(sites, photos, vit, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(photos / "bern", data / "train")
    (data / "train/red").rename(data / "train/rot_1.")
    (data / "test/blue").mkdir(parents=True)
    for number in range(8):
        split = "train" if number else "test"
        (data / f"train/rot_1./photo-red-0{number}.png").rename(data / f"{split}/blue/{number}.png")
    for name in SITES:
        sites.set(name, model_dir=vit)
    sites.set("bern", data_dir=data, labels={"rot_1.": "red"})
    try:
        chosen = {"model": str(vit), "rounds": 1, "labels": {"red": "blue"}}  # The run's own bind no site.
        found = deploy(sites, tmp_path / "run", **chosen)["findings"]
    finally:
        sites.set("bern", labels=None)
    assert (
        "\ntest/blue/0.png,blue,label,rot_1.,"
        in sites.file("bern").with_name("findings").joinpath("bern.csv").read_text()
    )
    assert found["sites"]["bern"]["samples"] == 120 and b"rot_1" not in b"".join(sites.seen)


def test_under_sums_a_site_finds_a_wrong_test_row_at_home(sites, run, tmp_path):
    table = pd.read_csv(path := tmp_path / f"{SITES[0]}.csv").drop(columns="pain")
    ill = table["label"] == "ill"
    table = table.assign(age=table["age"] + 40 * ill, dose=table["dose"].fillna(3) + 6 * ill, split="train")
    for number, name in enumerate(SITES):
        table.assign(age=table["age"] + number / 10).to_csv(tmp_path / f"{name}.csv", index=False)
        sites.set(name, privacy={"epsilon": 100, "total-epsilon": 100})
    wrong = table.index[::10]
    table["label"] = (ill ^ table.index.isin(wrong)).map({True: "krank", False: "gesund"})
    table.loc[500:, "split"] = "test"
    table.to_csv(path, index=False)
    sites.set(SITES[0], labels={"krank": "ill", "gesund": "well"})
    forget_datasets()
    try:
        run(**TABLE)
    finally:
        sites.set(SITES[0], labels=None)
    found = pd.read_csv(sites.file(SITES[0]).with_name("findings") / f"{SITES[0]}.csv").query(
        "issue == 'label'"
    )
    lines = {*found["sample"][found["sample"] > 501]}
    assert len(lines ^ {*(wrong[wrong >= 500] + 2)}) <= 2 and {*found["suggested_label"]} == {
        "krank",
        "gesund",
    }
