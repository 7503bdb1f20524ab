from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.preflight.plans import check_cells
from tests.helpers.pretrained import shop_settings


def test_a_sweep_encodes_once_and_in_sight_before_its_cells(tmp_path, photos, vit, monkeypatch, capsys):
    monkeypatch.setenv("HEALSPLIT_CACHE", str(tmp_path))
    monkeypatch.setattr("healsplit_flwr.models.frozen._CHUNK", 32)
    cells = [load_settings(shop_settings(photos, vit, seed=seed)) for seed in range(2)]
    check_cells(cells)
    assert capsys.readouterr().err.count("samples, once: 0%") == 1
    monkeypatch.delattr(Frozen, "_list")
    plan_simulation(cells[1]).encode()
