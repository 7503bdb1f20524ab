import numpy as np
import pytest
import torch
from torch import nn

from healsplit_flwr.config import load_settings
from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.coordinator.model import prepare_model
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.defense.sums import Request, summarize
from healsplit_flwr.preflight.rebuild import rebuild
from healsplit_flwr.privacy.ledger import open_account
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


@pytest.mark.slow
def test_no_row_comes_back_from_noised_sums(tmp_path):
    """The attacker knows every other row and the label, and spends the run's whole budget on one sum."""
    rng = np.random.default_rng(0)
    patients(300).assign(pulse=rng.normal(70, 9, 300), sugar=rng.normal(5, 1, 300)).to_csv(
        tmp_path / "rows.csv", index=False
    )
    chosen = {"dataset": "table", "data-dir": str(tmp_path / "rows.csv"), "clients": 3, "model": "linear"}
    start = prepare_model(settings := load_settings(chosen))
    dataset = load_dataset(settings.for_clients()).for_task(start.task)
    rows = dataset.subset(dataset.train).stored(torch.arange(40))
    features, labels = kind_of(start.task).prepare(rows), torch.zeros(40, dtype=torch.int64)
    request = Request("sums", {"sums": 1.0}, {"center": torch.zeros(features.shape[1])})
    everyone = summarize(request, features, labels, classes=2)
    with open_account(None, "", Allowance(), 40) as account:
        released = account.release("all", everyone)["sums"]
    known = torch.stack(
        [
            summarize(request, features[torch.arange(40) != row], labels[1:], classes=2)["sums"].value
            for row in range(40)
        ]
    )

    class Term(nn.Module):
        def forward(self, inputs):
            return nn.functional.normalize(inputs)

    def recovered(half, seen):
        guesses = rebuild(half, seen.float(), start.task)
        return int(torch.isclose(rows, guesses, rtol=1e-2, atol=1e-2, equal_nan=True).all(1).sum())

    assert recovered(nn.Identity(), features) == 40
    assert recovered(Term(), (everyone["sums"].value - known)[:, 0]) > 30, "sums without noise protect nobody"
    assert recovered(Term(), (released - known)[:, 0]) == 0
