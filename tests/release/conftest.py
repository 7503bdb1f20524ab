import json
import shutil
from pathlib import Path

import pytest

from tests.release.harness import PLACEHOLDER, cell_digest, draw_images, replace_in_files

RELEASES = sorted((Path(__file__).parent / "fixtures").iterdir())


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    draw_images(folder := tmp_path_factory.mktemp("images"))
    return folder


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def home(request, images, tmp_path, monkeypatch):
    """The working folder: a copy of a release's fixtures, as if the release had made them there."""
    home = shutil.copytree(request.param, tmp_path / "home").resolve()
    shutil.copytree(images, home, dirs_exist_ok=True)
    replace_in_files(home, PLACEHOLDER, str(home))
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
