"""Real sites that allow only sums, by their own files."""

import json

import pandas as pd
import pytest

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy.ledger import charged
from healsplit_flwr.site.gate import LEDGER, NOISED, Gate
from healsplit_flwr.site.local_data import load_local_data, with_columns
from healsplit_flwr.site.releases import OTHER
from healsplit_flwr.transport.messages import Role, Run
from tests.helpers.hosts_main_server import SITES
from tests.helpers.pretrained import COLORS, tiny_vit
from tests.helpers.rows import patients
from tests.helpers.sums import TABLE, run_on_sums  # noqa: F401


def test_default_sites_train_on_sums_under_their_owners_epsilon(sites, run):
    sites.set(SITES[0], privacy={"epsilon": 4, "total-epsilon": 7})
    folder = run(**TABLE, **{"privacy.epsilon": 1000})
    summary = folder.summary()
    assert folder.settings().release == "sums" and summary["accuracy"] > 0.7
    assert summary["findings"]["kept_by"] == sorted(SITES) and not summary["findings"]["sites"]
    for name in SITES:
        allowed = 4 if name == SITES[0] else 8
        assert summary["privacy"]["sites"][name]["epsilon"] <= allowed
        assert charged(sites.file(name).with_name(LEDGER)) == [allowed]
        assert {what for entry in sites.log(name) for what in entry["bytes"]} == {NOISED, OTHER}
        assert not any("refused" in entry for entry in sites.log(name))
        assert (sites.file(name).with_name("findings") / f"{name}.csv").exists()
    assert json.loads((folder.path / "layout.json").read_text())["pain"]["categories"] == ["dull", "sharp"]

    with pytest.raises(HealSplitError, match=f"{SITES[0]}: another run, .* total epsilon of 7"):
        run("second", **TABLE)
    assert sites.log(SITES[0])[-2]["line"] == "privacy.total-epsilon = 8"
    assert charged(sites.file(SITES[1]).with_name(LEDGER)) == [8]


def test_a_cnn_is_refused_at_once(sites, run):
    with pytest.raises(HealSplitError, match=r"(?s)to send smashed data.*cnn must be a pretrained encoder"):
        run(dataset="folder", classes=list(COLORS))
    assert not any(sites.file(name).with_name(LEDGER).exists() for name in SITES)


@pytest.mark.slow
def test_photos_run_on_sums(sites, run, photos, vit):
    for name in SITES:
        sites.set(name, dataset=None, data_dir=photos / name, model_dir=vit, privacy={"epsilon": 1000})
    assert run(dataset="folder", classes=list(COLORS), model=str(vit)).summary()["accuracy"] > 0.8


@pytest.mark.slow
def test_a_site_whose_encoder_cannot_be_loaded_fails_even_if_it_has_nothing_to_encode(
    sites, run, photos, vit, tmp_path
):
    """Otherwise it would fail only if some sample has one of the labels that the run names."""
    for name in SITES:
        sites.set(name, dataset=None, data_dir=photos / name, model_dir=vit, privacy={"epsilon": 1000})
    run(dataset="folder", classes=list(COLORS), model=str(vit))
    for name in SITES:
        sites.set(name, model_dir=tiny_vit(tmp_path / "other", seed=1))
    with pytest.raises(HealSplitError, match="quorum"):
        run("second", dataset="folder", classes=["nobody's", "nor this"], model=str(vit))


def test_only_the_owner_says_what_a_patient_is(sites, run):
    with pytest.raises(HealSplitError, match="column of patients"):
        run(**TABLE, **{"columns.group": "age"})
    assert sites.log(SITES[0])[-2]["line"] == 'columns = { group = "age" }'


def test_a_rehearsal_keeps_back_the_columns_of_the_sheet_that_it_reads(tmp_path):
    rows = patients(60).drop(columns="site")
    with pd.ExcelWriter(path := tmp_path / "all.xlsx") as book:
        rows.assign(hiv=rows.index % 2).to_excel(book, sheet_name="first", index=False)
        rows.assign(x=1, y=2).to_excel(book, sheet_name="wider", index=False)
    settings = load_settings(TABLE, {"release": "sums", "clients": 3, "data-dir": str(path)}).for_clients()
    assert list(load_dataset(with_columns(settings, ("dose",))).values.columns) == ["dose"]


def test_a_rehearsal_trains_on_none_of_the_coordinators_test_samples(sites, tmp_path):
    days = pd.date_range("2020-01-01", periods=300).strftime("%Y-%m-%d")
    patients(300).drop(columns="site").assign(seen=days).to_csv(path := tmp_path / "all.csv", index=False)
    settings = load_settings(
        TABLE, {"release": "sums", "clients": 3, "data-dir": str(path), "root-samples": 0}
    )
    plan = plan_simulation(settings)
    role, gate = Role(main_server="", shard=1), Gate(str(sites.file(SITES[0])))
    trained = load_local_data(plan.task, role, plan.settings.for_clients(), Run(), gate).train.indices
    assert len(trained) > 30 and not {*trained} & {*plan.dataset.test, *plan.dataset.validation}
