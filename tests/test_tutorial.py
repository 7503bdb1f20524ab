"""docs/tutorial.md as typed, with a tiny model in a folder of the hub model's name."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from healsplit_flwr import open_run
from tests.helpers.hosts import IsolatedHost, can_isolate

BLOCKS = re.findall(
    r"^```sh\n(.*?)^```", (Path(__file__).parents[1] / "docs/tutorial.md").read_text(), re.S | re.M
)


@pytest.mark.slow
@pytest.mark.skipif(not can_isolate(), reason="its fixed ports need a network namespace")
def test_every_command_of_the_tutorial(tmp_path, photos, vit):
    shutil.copytree(vit, tmp_path / "facebook/dinov2-small")
    for photo in photos.glob("*/*/*.png"):
        shop, label, name = photo.parts[-3:]
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "photos" / label / f"{shop}-{name}")
    with closing(IsolatedHost(tmp_path)) as host:
        output = host.run("".join(BLOCKS))
    assert "bern.csv" in output and (tmp_path / "runs/photos/findings/client-0.html").exists()
    assert len((tmp_path / "answers.tsv").read_text().splitlines()) == 600
    for name in ("photos", "corrected", "dirty", "sites"):
        assert open_run(tmp_path / "runs" / name).summary["accuracy"] > 0.8, name
