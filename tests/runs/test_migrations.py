import json

import pytest

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.sources import every_value, flatten, read_toml
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs import migrations
from healsplit_flwr.runs.folder import RunFolder
from tests.config.test_settings import KEYS, ROOT

STORED = sorted(path.parent for path in (ROOT / "tests/release/fixtures").rglob("run.json"))
SETTINGS = {key for key in KEYS if key not in ("out", "resume") and not key.endswith("-options")}


def test_a_new_run_records_every_setting(tmp_path):
    folder = RunFolder.create(load_settings({"out": str(tmp_path / "run")}))
    assert dict(flatten(read_toml(folder.path / "settings.toml"))).keys() == SETTINGS
    assert every_value(folder.settings()) == every_value(Settings(out=str(folder.path)))


@pytest.mark.parametrize("run", STORED, ids=lambda run: "/".join(run.parts[-2:]))
def test_no_setting_of_an_earlier_run_is_left_to_todays_default(run):
    implied = migrations.implied_settings(json.loads((run / "run.json").read_text())["format"])
    assert SETTINGS - implied.keys() - dict(flatten(read_toml(run / "settings.toml"))).keys() == set()


@pytest.mark.parametrize("kind", migrations.FORMATS)
def test_a_newer_format_is_refused_by_name(kind, tmp_path):
    newer = migrations.FORMATS[kind] + 1
    with pytest.raises(HealSplitError, match=f"has {kind} format {newer}.*Upgrade"):
        migrations.format_of(kind, newer, tmp_path)
