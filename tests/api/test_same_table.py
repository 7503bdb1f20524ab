"""One table gives the same splits, findings and predictions in any order and in any format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from healsplit_flwr import audit, open_run
from healsplit_flwr.api.in_memory import stored_data
from healsplit_flwr.coordinator.plan import plan_simulation
from tests.helpers.local import run_locally

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
}


def drawn(seed, size=240):
    """With fractions, whole numbers, gaps, a category, truth values, dates, wrong labels and copies."""
    rng = np.random.default_rng(seed)
    true = rng.integers(3, size=size)
    frame = pd.DataFrame(rng.normal(size=(size, 6)) + 6 * np.eye(3)[true].repeat(2, 1)).add_prefix("x")
    frame = frame.assign(
        visits=rng.integers(9, size=size),
        dose=np.where(rng.random(size) < 0.2, np.nan, rng.random(size).round(2)),
        ward=rng.choice(["east", "west", "Süd"], size),
        smokes=rng.random(size) < 0.3,
        seen=pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(900, size=size), "D"),
        label=np.array(["a", "b", "c"])[(true + (rng.random(size) < 0.12)) % 3],
    )
    return pd.concat([frame, frame[:3]], ignore_index=True)


def outcome(control, frame, form, folder):
    """Rows go by the frame's index, and a copy by its original's."""
    folder.mkdir()
    if form in WRITERS:
        WRITERS[form](frame, data := folder / f"data.{form}")
    else:
        data = Path(stored_data(frame, label="label", text="text")["data-dir"])
    rows = frame.index.to_numpy() % 240
    found = audit(data if form in WRITERS else frame, out=folder / "audit", progress=False)
    named = found["sample"].astype(int)
    found["sample"] = rows[named - 1 - (form != "parquet")] if form in WRITERS else named % 240
    settings = {"dataset": "table", "data-dir": str(data), "clients": 2, "rounds": 1, "strategy": "fedavg"}
    run = run_locally(control, folder / "run", settings)
    plan = plan_simulation(run.settings())
    parts = [plan.dataset.test, plan.dataset.validation, *plan.population.holdings.values()]
    answers = open_run(run.path).predict(data if form in WRITERS else frame)
    return [rows[part].tolist() for part in parts], found, answers.set_axis(frame.index).sort_index()


@pytest.mark.parametrize(("seed", "forms"), [(0, ["csv", "xlsx"]), (1, ["parquet", "frame"])])
def test_neither_order_nor_format_changes_anything(control, tmp_path, seed, forms):
    table = drawn(seed)
    splits, findings, answers = outcome(control, table, "csv", tmp_path / "plain")
    assert (findings["issue"] == "label").sum() > 10 and all(splits)
    for number, form in enumerate(forms):
        order = {"frac": 1, "random_state": 10 * seed + number}
        other = outcome(control, table.sample(**order).sample(axis=1, **order), form, tmp_path / form)
        assert other[0] == splits, form
        pd.testing.assert_frame_equal(other[1], findings, obj=form)
        pd.testing.assert_frame_equal(other[2], answers, obj=form)
