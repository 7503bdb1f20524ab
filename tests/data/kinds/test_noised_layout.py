from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.data.kinds import kind_of, noised_layout
from healsplit_flwr.data.loading import load_separately, patients
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy.ledger import Terms, open_account


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng, size = np.random.default_rng(0), 3000
    table = {
        "fever": rng.normal(38, 1, size).round(1),
        "income": rng.normal(50_000, 9000, size).round(),
        "seen": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, size), "D")).strftime(
            "%m/%d/%Y"
        ),
        "town": ["Ann's farm", *rng.choice(["Basel", "Bern"], size - 1)],
        "name": [f"person {number}" for number in range(size)],
        "label": rng.choice(["a", "b"], size),
    }
    pd.DataFrame(table).to_csv(
        path := tmp_path_factory.mktemp("rows") / "rows.csv", sep=";", decimal=",", index=False
    )
    return load_separately(
        DataSettings(dataset="table", data_dir=str(path), classes=("a", "b"), test_ratio=0)
    )


def agreed(data, *, size=1000, hostile=None, declared=None):
    def ask(question):
        answers = [(Terms(epsilon=0.1), hostile(question))] if hostile else []
        for rows in data.train[: 3 * size].reshape(3, -1):
            with open_account(None, "", Allowance(), size) as account:
                own = noised_layout.answer(question, account, data.values[rows], patients(data, rows), {})
                answers.append((account.terms, own))
        return answers

    summary = noised_layout.agree(data.task, declared or {}, ask)
    return kind_of(replace(data.task, layout=kind_of(data.task).agree([summary]))).columns


def test_common_names_and_scales_are_found_and_no_persons_own(data):
    columns = agreed(data)
    assert list(columns) == ["fever", "income", "seen", "town"]
    assert columns["town"].categories == ["basel", "bern"]
    assert (columns["fever"].notation, columns["seen"].notation) == ("1234,5", "12/31/2024")
    for name, center, scale in (("fever", 38, 1), ("income", 50_000, 9000)):
        assert abs(columns[name].center - center) < 2 * scale and scale / 4 < columns[name].scale < 5 * scale


@pytest.mark.parametrize(
    "counts",
    [lambda k, bins: [[0] * (bins - 3) + [1e9, 0, 0]] * k, lambda *_: [[10**400]], lambda *_: {"a": None}],
)
def test_a_hostile_site_moves_no_scale_and_adds_few_names(data, counts):
    def hostile(question):
        flood = [[f"junk {number}", None, "word"] for number in range(5000)]
        return counts(len(question.columns), len(question.edges[0]) + 1) if question.columns else flood

    columns = agreed(data, hostile=hostile)
    assert len(columns) <= 54 and abs(columns["income"].center - 50_000) < 20_000


def test_small_sites_need_their_columns_named(data):
    with pytest.raises(HealSplitError, match=r"columns\.numbers"):
        agreed(data, size=3)
    assert list(agreed(data, size=3, declared={"Fever": "number"})) == ["fever"]
