import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.release.harness import (
    PLACEHOLDER,
    cell_digest,
    draw_data,
    replace_in_files,
    sharing_main_server,
    without_reports,
)

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    draw_data(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture(autouse=True)
def one_main_server(control):
    """A test that needs a main server of its own closes this."""
    with ExitStack() as sharing:
        sharing.enter_context(sharing_main_server(control))
        yield sharing


@pytest.fixture
def no_reports():
    with without_reports():
        yield


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir()))
def home(request, data, tmp_path, monkeypatch):
    """The working folder: a copy of a release's fixtures, as if the release had made them there.

    A test runs on every release, unless it names some by parametrizing `home`.
    """
    home = shutil.copytree(FIXTURES / request.param, tmp_path / "home").resolve()
    replace_in_files(home, PLACEHOLDER, str(home))
    shutil.copytree(data, home, dirs_exist_ok=True, copy_function=os.link)  # Tests must not change these.
    # A cell's name is a digest of its settings, paths included.
    for name, cell in json.loads((home / "expected.json").read_text())["cells"].items():
        moved = f"{name.rpartition('_')[0]}_{cell_digest(cell['chosen'])}"
        (home / "sweep/cells" / name).rename(home / "sweep/cells" / moved)
        for index in (home / "sweep/sweep.json", home / "expected.json"):
            index.write_text(index.read_text().replace(name, moved))
    monkeypatch.chdir(home)
    return home


@pytest.fixture
def expected(home):
    """What the release itself answered."""
    return json.loads((home / "expected.json").read_text())
