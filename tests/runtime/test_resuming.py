"""Resuming on a deployment, whose ServerApp may outlive the command that started it."""

from threading import Timer
from unittest.mock import Mock

from filelock import FileLock

from healsplit_flwr.config import load_settings
from healsplit_flwr.provision.addresses import Address
from healsplit_flwr.provision.bundles import write_bundles
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runtime import launch as run


def test_a_resume_waits_for_the_last_server_app_to_let_go(tmp_path, monkeypatch):
    servers = [Address.parse("127.0.0.1", port) for port in (9092, 9500)]
    write_bundles(tmp_path / "hosts", *servers, ["basel", "bern", "chur"])
    settings = load_settings({"attack": "none", "out": str(tmp_path / "run")})
    folder = RunFolder.create(settings, deployed=True)
    lingering = FileLock(folder.path / ".lock", thread_local=False)
    lingering.acquire()
    Timer(8, lingering.release).start()
    monkeypatch.setattr(run, "_play", play := Mock())
    run.launch([], resume=folder.path, deployment=tmp_path / "hosts/coordinator/coordinator.toml")
    assert play.call_count == 1 and not lingering.is_locked
