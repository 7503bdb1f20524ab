"""One table has one meaning, whatever its format and order, and a model holds later data to its layout."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from healsplit_flwr.api.in_memory import as_input, stored_data
from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.model import prepare_model
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.predicting import predictions
from healsplit_flwr.models.store import save_model

CHOSEN = {"dataset": "table", "clients": 2, "strategy": "fedavg", "model": "mlp"}
"""Untrained, the default model gives every row the same answer."""
WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
    "t.parquet": lambda table, path: table.to_parquet(path),
}


def visits(seed, size=90):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "Age": rng.integers(20, 80, size),
            "dose": np.where(rng.random(size) < 0.2, np.nan, rng.normal(size=size).round(4)),
            "pain": rng.choice(np.array(["Sharp", "dull", None]), size),
            "postcode": pd.Categorical(rng.choice(["01067", "80331"], size)),
            "smokes": rng.random(size) < 0.5,
            "seen at": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 9999, size), "h"),
            "label": rng.integers(0, 3, size),
        }
    )


def start_on(path, **settings):
    return prepare_model(load_settings(CHOSEN, {"data-dir": str(path)}, settings))


def predict(start, data):
    """The answers, and all that is said."""
    said = []
    found = predictions(Path(), start.halves, start.task, [data], report=said.append, warn=said.append)
    return [(label, pytest.approx(chance, abs=1e-6)) for _, label, chance, _ in found], " ".join(said)


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("seed", range(2))
def test_formats_and_the_order_of_columns_change_nothing(tmp_path, seed):
    table = visits(seed)
    first = start_on(stored_data(table, label="label", text="text")["data-dir"])
    data, answers = (
        load_dataset(first.settings.for_clients()),
        predict(first, as_input(table, "table", tmp_path))[0],
    )
    assert (
        kind_of(first.task).description == "rows of 2 numbers, 1 dates and 3 categories"
        and len(answers) == 90
    )
    for number, (name, write) in enumerate(WRITERS.items()):
        write(table.sample(frac=1, axis=1, random_state=seed + number), tmp_path / name)
        start = start_on(tmp_path / name)
        again = load_dataset(start.settings.for_clients())
        np.testing.assert_equal(again.values.columns, data.values.columns)
        np.testing.assert_equal((again.labels, again.test), (data.labels, data.test))
        assert start.task == first.task and predict(start, tmp_path / name)[0] == answers


def test_a_rows_prediction_depends_on_no_other_row(tmp_path):
    rows = "".join(f"{n % 2};{n + 10}.{n + 100};{n},5;{n % 28 + 1}/01/2024\n" for n in range(80))
    start = start_on(written(tmp_path / "t.csv", f"label;pay;bmi;day\n{rows}"))
    pool = [
        "48.000;31;01/02/2024",
        "48000;31;2024-02-01",
        "1,250;23.4;12/31/2024",
        "9;?;",
        "x;1;",
        "7;1.250;",
    ]
    alone = [predict(start, written(tmp_path / "new.csv", f"pay;bmi;day\n{row}")) for row in pool]
    assert alone[0][0] == alone[1][0] != alone[3][0]
    assert "the pay 'x' is not a number" in alone[4][1] and "could be 1.25 or 1250" in alone[5][1]
    rng = np.random.default_rng(0)
    for chosen in (rng.permutation(6)[: rng.integers(2, 7)] for _ in range(8)):
        path = written(tmp_path / "new.csv", "\n".join(["pay;bmi;day", *(pool[row] for row in chosen)]))
        assert predict(start, path)[0] == [answer for row in chosen for answer in alone[row][0]]
    said = predict(start, written(tmp_path / "new.csv", f"pay;bmi;day\n{pool[0]}\n{pool[2]}"))[1]
    assert "It has 23.4, but the model reads" in said


def test_predict_and_start_from_name_what_the_model_has_not_seen(tmp_path):
    (table := visits(0)).to_csv(tmp_path / "t.csv", index=False)
    start = start_on(tmp_path / "t.csv")
    assert not predict(start, tmp_path / "t.csv")[1]
    later = table.assign(pain=table["pain"].replace({"Sharp": "acute"}), Age=table["Age"] * 365, ward=1)
    later.astype({"postcode": int}).drop(columns="dose").to_csv(tmp_path / "later.csv", index=False)
    save_model(tmp_path / "model.safetensors", start.halves, start.settings, start.task)
    settings = load_settings(CHOSEN, {"data-dir": str(tmp_path / "later.csv"), "start-from": str(tmp_path)})
    warned = " ".join(plan_simulation(settings).warnings)
    for said in (warned, predict(start, tmp_path / "later.csv")[1]):
        assert all(
            part in said for part in ("too rarely: 'acute'", "values of 'age' lie near", "lacks 'dose'")
        )
        assert "postcode" not in said
    assert "does not take them: 'ward'" in warned


def test_a_site_is_held_to_the_layout(tmp_path, load):
    layout = {
        "day": {"notation": "12/31/2024"},
        "pay": {"notation": "1.234,5"},
        "ward": {"categories": ["01", "b"]},
    }
    data = load(
        "table", written(tmp_path / "t.csv", "label;day;pay;ward\n" + "a;02/01/1970;48.000;1\nb;;;1\n" * 9)
    )
    task = replace(data.task, layout=json.dumps(layout))
    assert torch.equal(
        data.for_task(task).subset([0]).stored(torch.tensor([0])), torch.tensor([[31.0, 48000, 0]])
    )
    with pytest.raises(HealSplitError, match="could have the day or the month first"):
        start_on(tmp_path / "t.csv")
    with pytest.raises(HealSplitError, match="the pay 'high' is not a number"):
        load("table", written(tmp_path / "u.csv", "label;pay\na;high\nb;low\n")).for_task(task)


def test_a_run_lists_each_column_and_each_row_that_it_leaves_out(tmp_path):
    table = visits(0).assign(code=[f"k{n}" for n in range(90)], empty="", note=1, group=range(90))
    table.assign(label=table["label"].drop(4)).to_csv(tmp_path / "t.csv", index=False)
    chosen = {"data-dir": str(tmp_path / "t.csv"), "skip-unreadable": True, "columns.ignore": "note"}
    plan = plan_simulation(load_settings(CHOSEN, chosen))
    assert plan.listing == [
        "Read from t.csv: 'label' is the label, 'group' is the group. Not used: 'note'.",
        "Numbers: 'age', 'dose'.",
        "Dates: 'seen_at'.",
        "Categories: 'pain', 'postcode', 'smokes'.",
    ]
    assert all(part in " ".join(plan.warnings) for part in ("5 times: 'code'", "in them: 'empty'", "line 6"))


def test_predict_reads_a_word_for_a_gap_that_is_rare_at_each_site(tmp_path):
    table = visits(0).astype({"Age": object})
    table.loc[:4, "Age"] = "unknown"
    table.to_csv(tmp_path / "t.csv", index=False)
    answers, said = predict(start_on(tmp_path / "t.csv", clients=3), tmp_path / "t.csv")
    assert len(answers) == 90 and "unknown" not in said


def test_predict_needs_only_the_models_columns(tmp_path):
    visits(0).to_csv(tmp_path / "t.csv", index=False)
    start = start_on(tmp_path / "t.csv")
    assert len(predict(start, written(tmp_path / "new.csv", "note,age,note\na,50,b\n"))[0]) == 1
    with pytest.raises(HealSplitError, match=r"It has years\. Name the columns as they were in the training"):
        predict(start, written(tmp_path / "new.csv", "years\n50\n"))


@pytest.mark.parametrize(("age", "rows", "named"), [(9999, 1, True), (600, 1, False), (600, 30, True)])
def test_predict_names_far_values_among_usual_ones(tmp_path, age, rows, named):
    (table := visits(0)).to_csv(tmp_path / "t.csv", index=False)
    table.loc[: rows - 1, "Age"] = age
    said = predict(start_on(tmp_path / "t.csv"), as_input(table, "table", tmp_path))[1]
    assert (f"{rows} of 90 values of 'age' lie near {age}" in said) == named
