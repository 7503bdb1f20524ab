"""Sites that call the same classes by different names."""

import shutil

import numpy as np
import pytest
import torch

from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.config import load_settings
from healsplit_flwr.config.sources import parse_assignment
from healsplit_flwr.data.loading import load_dataset, load_separately
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.types import Findings
from tests.helpers.rows import patients

TRUE = patients(120).assign(weight=np.arange(120) + 0.5)
LABELS = {
    "bern": {"is_ill.": "ill", "very ill": "ill", "gesund": "well"},
    "chur": {"well": "ill", "ill": "well"},
    "davos": {"well": "ill"},
}


@pytest.fixture
def read(tmp_path):
    """Bern has two names for a class, Chur swaps the two, and Davos has only the ill, and calls them well."""
    table = TRUE.copy()
    for site, rules in LABELS.items():
        for meant in ("ill", "well"):
            rows = TRUE.index[(TRUE["site"] == site) & (TRUE["label"] == meant)]
            names = [own for own in rules if rules[own] == meant]
            table.loc[rows, "label"] = np.resize(names or "", len(rows))
    table[table["label"] != ""].to_csv(tmp_path / "data.csv", index=False)
    chosen = {"dataset": "table", "data-dir": str(tmp_path / "data.csv"), "correct-test": True}

    def call(*layers, load=load_dataset):
        return load(load_settings(chosen, *layers).for_clients())

    call.written, call.true = (frame["label"][table["label"] != ""].tolist() for frame in (table, TRUE))
    return call


@pytest.mark.parametrize("load", [load_dataset, load_separately])
def test_each_sites_labels_become_the_federations(read, load):
    data = read({"labels": LABELS, "classes": "ill,well"}, load=load)
    assert [data.task.classes[label] for label in data.labels] == read.true
    assert len(data.in_use) == len(read.true) and read({"labels": LABELS}).task.classes == ("ill", "well")


@pytest.mark.parametrize("fingerprints", [True, False])
def test_findings_speak_in_the_sites_names_and_are_understood_again(read, tmp_path, fingerprints):
    data = read({"labels": LABELS})
    rows = torch.arange(len(data.labels))
    found = Findings(
        rows, rows * 0 + ISSUES.index("label"), torch.tensor(1 - data.labels), torch.ones(len(rows))
    )
    table = SiteFindings("all", data.subset(rows), data.labels, found).table
    assert table["label"].tolist() == read.written
    assert table.groupby(data.sites)["suggested_label"].agg(set).to_dict() == {
        "basel": {"ill", "well"},
        "bern": {"is_ill.", "gesund"},
        "chur": {"ill", "well"},
        "davos": {"well (federation)"},
    }
    table.loc[data.sites == "bern", "suggested_label"] = table["suggested_label"].replace("gesund", "well")
    table.assign(accept="x").drop(columns=[] if fingerprints else "fingerprint").to_csv(
        tmp_path / "accepted.csv", index=False
    )
    assert (
        read({"labels": LABELS, "corrections": str(tmp_path / "accepted.csv")}).labels != data.labels
    ).all()


def test_renaming_changes_no_fingerprint(read):
    before, after = read(), read({"labels": LABELS})
    assert all(before.fingerprints.of(row) == after.fingerprints.of(row) for row in range(len(read.true)))


def test_folders_are_renamed_and_leave_no_empty_class(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "shops")
    (root / "bern/red").rename(root / "bern/rot")
    chosen = {"dataset": "folder", "data-dir": str(root), "partition": "site", "labels.bern.rot": "red"}
    data = load_dataset(load_settings(chosen).for_clients())
    assert data.task.classes == ("blue", "green", "red", "yellow") and {*np.bincount(data.labels)} == {150}


def test_files_and_flags_add_up_and_a_run_stores_them(tmp_path):
    flags = ["labels.bern.very_ill.=2", "labels.a=b", 'labels={chur = {"ill" = 1}}']
    settings = load_settings({"labels": LABELS, "out": str(tmp_path / "run")}, *map(parse_assignment, flags))
    assert {("bern", "very_ill.", "2"), ("", "a", "b"), ("chur", "ill", "1"), ("bern", "is_ill.", "ill")} < {
        *settings.labels
    }
    assert len(settings.labels) == 8 and RunFolder.create(settings).settings().labels == settings.labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"berne": {"gesund": "well"}}, "'berne'.*bern"),
        ({"gesund": ""}, "need a name"),
        ({"gesund": ["well"]}, "expected lines such as"),
        (["gesund", "well"], "expected lines such as"),
        ({"gesund": "well"}, r"'is_ill\.'.*under \[labels\]"),
    ],
)
def test_a_mistake_is_named(read, labels, message):
    with pytest.raises(HealSplitError, match=message):
        read({"labels": labels, "classes": "ill,well"})


def test_a_label_that_no_sample_has_is_named(read):
    assert "labels renames 'gesnud'" in " ".join(read({"labels": {"bern": {"gesnud": "well"}}}).notes)
