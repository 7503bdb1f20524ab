"""No typed value gives a traceback."""

import shlex
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from healsplit_flwr.config import load_settings
from healsplit_flwr.config.choices import check_choices
from healsplit_flwr.config.sources import parse_assignment, read_toml
from healsplit_flwr.coordinator.plan import check_names
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import resume_command
from tests.config.test_settings import KEYS

ODD = ["", "~nobody-here/x", "a\0b", "x" * 5000, "a/" * 3000, ":", "a.py:", "[" * 2000, "{", "1e999", "C:\\x"]
VALUES = st.recursive(
    st.sampled_from([*ODD, 0, -1, 1, 2**63, 10**400, 1e308, 1e-320, float("nan"), True])
    | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=600)
@given(st.dictionaries(st.sampled_from(sorted(KEYS)), VALUES, min_size=1, max_size=2), st.booleans())
def test_a_setting_is_refused_or_can_be_stored(tmp_path_factory, values, as_flags):
    file = tmp_path_factory.getbasetemp() / "typed.toml"
    file.write_text(tomli_w.dumps(values))
    try:
        flags = [parse_assignment(f"{key}={value}") for key, value in values.items()]
        chosen = load_settings(*flags if as_flags else [read_toml(file)])
    except HealSplitError as error:
        assert len(str(error)) < 2000
        return
    file.write_text(tomli_w.dumps(chosen.model_dump()))
    assert load_settings(read_toml(file)) == chosen
    with suppress(HealSplitError):
        check_choices(chosen)
        check_names(chosen)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('data-dir = "C:\\Users\\me"', "backslash"),
        ("a = " + "[" * 5000, "too deeply"),
        ("a" + ".a" * 99 + " = 1", "too deeply"),
    ],
)
def test_the_real_cause_is_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(HealSplitError, match=message):
        load_settings(read_toml(tmp_path / "a.toml"))


def test_only_a_near_name_is_suggested():
    with pytest.raises(HealSplitError) as refused:
        load_settings({"imagenet": True})
    assert "Did you mean" not in str(refused.value)


def test_a_printed_command_can_be_pasted():
    folder = Path("/runs/it's $(mine) here")
    assert shlex.split(resume_command(folder, None)) == ["healsplit", "run", "--resume", str(folder)]
