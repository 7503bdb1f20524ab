"""Sites in this process that allow only sums."""

import shutil

import pytest

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator import queries
from healsplit_flwr.coordinator.deployment import deploy
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.site.gate import LEDGER
from tests.helpers.hosts_main_server import SITES
from tests.helpers.rows import patients

TABLE = {"dataset": "table", "classes": ["ill", "well"]}


@pytest.fixture(name="run")
def run_on_sums(sites, tmp_path, monkeypatch):
    """The sites have their default policy, and a table each."""
    monkeypatch.setattr(
        queries, "send_and_receive", lambda grid, orders, timeout: sites.deliver(grid, orders, {})
    )

    def forget():
        for name in SITES:
            sites.set(name, privacy=None, columns=None)
            sites.file(name).with_name(LEDGER).unlink(missing_ok=True)
            shutil.rmtree(sites.file(name).with_name("findings"), ignore_errors=True)

    forget()
    for seed, name in enumerate(SITES):
        patients(600, seed).drop(columns="site").to_csv(tmp_path / f"{name}.csv", index=False)
        sites.set(name, release=None, dataset="table", data_dir=tmp_path / f"{name}.csv")

    def run(out="run", **settings):
        chosen = {"attack": "none", "evaluation": "federated", "out": str(tmp_path / out)}
        folder = RunFolder.create(load_settings(chosen, settings), deployed=True)
        deploy(None, folder, sites.server.control, sites)
        return folder

    yield run
    forget()
