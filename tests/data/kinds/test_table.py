import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import Frame
from healsplit_flwr.types import Task

JSON = st.recursive(
    st.none() | st.floats() | st.sampled_from(["center", "scale", "categories", "age"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["center", "scale", "categories", "age"]), inner)
    ),
)
HONEST = [{"age": {"center": center, "scale": scale}} for center, scale in ((48, 9), (50, 10), (54, 12))]


def table(layout=None):
    return kind_of(Task(("a", "b"), 0, 0, (), (), kind="table", layout=json.dumps(layout) if layout else ""))


def test_the_encoding_worked_on_paper():
    kind = table({"age": {"center": 50, "scale": 10}, "pain": {"categories": ["dull", "sharp"]}, "x": {}})
    frame = Frame({"pain": np.array(["sharp", "odd", ""], object), "age": np.array([70, np.nan, 50])}, 3)
    expected = [[math.asinh(2), 0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 0, 1, 1]]
    torch.testing.assert_close(kind.prepare(torch.from_numpy(kind.arrange(frame))), torch.tensor(expected))


@given(JSON | st.builds(lambda c, s: {"age": {"center": c, "scale": s}}, st.floats(), st.floats()))
def test_no_site_sets_the_scale(hostile):
    column = json.loads(table().agree([*HONEST, hostile]))["age"]
    assert 48 <= column["center"] <= 54 and 9 <= column["scale"] <= 12


def test_a_column_of_two_sites_takes_neither_ones_scale():
    summaries = [HONEST[0] | {"dose": {"scale": 2}}, HONEST[1] | {"dose": {"scale": 1e9}}, HONEST[2]]
    assert json.loads(table().agree(summaries))["dose"] == {"center": 0, "scale": 1}


def test_a_summary_tells_nothing_of_one_person():
    columns = {
        "name": np.array([f"person {n}" for n in range(20)], object),
        "town": np.array(["bern"] * 19 + ["juf"], object),
        "rare": np.array([7.0] * 3 + [np.nan] * 17),
        "pay": np.arange(20) * 101.0 + 5003,
    }
    summary = table().summarize(Frame(columns, 20), np.arange(20))
    assert summary["name"] == {"categories": []} and summary["town"] == {"categories": ["bern"]}
    assert "rare" not in summary and summary["pay"]["center"] == pytest.approx(5962, abs=100)
    assert summary["pay"]["center"] != np.median(columns["pay"])
