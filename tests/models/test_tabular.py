import json

import pytest
import torch

from healsplit_flwr.config import ModelSettings, TrainingSettings, load_settings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.learner import Learner
from healsplit_flwr.split.loop import train_locally
from healsplit_flwr.types import Record, Task

TABULAR = ModelSettings(model="tabular")


def table(**columns):
    return Task(("no", "yes"), 0, 0, (), (), kind="table", layout=json.dumps(columns))


def test_it_is_the_default_for_tables_and_takes_nothing_else(task):
    assert load_settings({"dataset": "table"}).model == "tabular"
    with pytest.raises(HealSplitError, match="takes a table"):
        build_halves(TABULAR, task, seed=0)


@pytest.mark.parametrize(
    "rule",
    [lambda rows: rows[:, 1] * rows[:, 2] > 0, lambda rows: (4 * rows[:, 1]).sin() > 0],
    ids=["an interaction", "a curve"],
)
def test_it_learns_what_no_line_can(rule):
    task = table(a={"categories": ["x", "y"]}, b={}, c={})
    rows = torch.randn(4000, 3, generator=torch.Generator().manual_seed(0))
    rows[:, 0] = rows[:, 0] > 0
    inputs, labels, halves = kind_of(task).prepare(rows), rule(rows).long(), build_halves(TABULAR, task, 0)

    class Rows(Record):
        def batch(self, rows):
            return self.smashed[rows], self.labels[rows]

    known = Rows(inputs[:3000], labels[:3000])
    trained = train_locally(halves.client, halves.server, known, TrainingSettings(), steps=250, seed=0)
    for half, weights in zip((halves.client, halves.server), trained, strict=True):
        half.load_state_dict(weights)
    assert (
        halves.server.eval()(halves.client(inputs[3000:])).argmax(1) == labels[3000:]
    ).float().mean() > 0.85


@pytest.mark.parametrize(("rate", "kept"), [(0.002, 0.85), (1e-6, 1)])
def test_only_curves_and_interactions_fade_and_only_as_fast_as_they_learn(rate, kept):
    halves = build_halves(TABULAR, table(a={}), seed=0)
    model = torch.nn.Sequential(halves.client, halves.server)
    for parameter in model.parameters():
        torch.nn.init.ones_(parameter)
    Learner(model, TrainingSettings(learning_rate=rate), seed=0)
    for name, parameter in model.named_parameters():
        fades = any(part in name for part in ("heights", "gains", "gates", "products"))
        assert parameter.mean().item() == pytest.approx(kept if fades else 1, abs=0.005)


@pytest.mark.parametrize("column", [{}, {"categories": ["x"]}])
def test_one_column_with_gaps_and_extremes_gives_finite_answers(column):
    halves = build_halves(TABULAR, task := table(a=column), seed=0)
    rows = torch.tensor([[torch.nan], [1e30], [-1e30], [0]])
    assert halves.server(halves.client(kind_of(task).prepare(rows))).isfinite().all()
