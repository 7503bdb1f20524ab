import torch

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.model import prepare_model
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.preflight.rebuild import rebuild
from tests.helpers.rows import patients


def rebuilt(settings, count):
    start = prepare_model(settings := load_settings(settings))
    dataset = load_dataset(settings.for_clients()).for_task(start.task)
    stored = dataset.subset(dataset.train).stored(torch.arange(count))
    smashed = start.halves.client.eval()(kind_of(start.task).prepare(stored)).detach()
    return stored.float(), rebuild(start.halves.client, smashed, start.task).float()


def test_a_tables_rows_come_back_in_every_column(tmp_path):
    patients(300).to_csv(tmp_path / "rows.csv", index=False)
    rows, guesses = rebuilt({"dataset": "table", "data-dir": str(tmp_path / "rows.csv"), "clients": 3}, 50)
    assert torch.isclose(rows, guesses, rtol=1e-2, atol=1e-2, equal_nan=True).all()


def test_each_digit_comes_back_as_a_close_likeness():
    digits, guesses = rebuilt({}, 3)
    correlations = torch.cat([digits, guesses]).flatten(1).corrcoef()[:3, 3:]
    assert (correlations.diagonal() > 0.8).all() and correlations.argmax(0).tolist() == [0, 1, 2]
