import pytest

from healsplit_flwr import open_run
from healsplit_flwr.site import releases
from healsplit_flwr.site.gate import NOISED
from tests.helpers.hosts import can_isolate
from tests.helpers.tutorial import BLOCKS, furnish, run_offline


@pytest.mark.slow
@pytest.mark.skipif(not can_isolate(), reason="its fixed ports need a network namespace")
def test_every_command_of_the_tutorial(tmp_path, photos, vit):
    output = run_offline(tmp_path, furnish(tmp_path, photos, vit), "".join(BLOCKS))
    assert "bern.csv" in output and (tmp_path / "runs/photos/findings/client-0.html").exists()
    for site in ("basel", "bern", "chur"):
        folder = tmp_path / "bundles/sites" / site
        assert {what for line in releases.read(folder) for what in line["bytes"]} == {NOISED, releases.OTHER}
        assert (folder / f"findings/{site}.html").exists()
    assert len((tmp_path / "answers.tsv").read_text().splitlines()) == 600
    for name in ("photos", "corrected", "dirty", "sites"):
        assert open_run(tmp_path / "runs" / name).summary["accuracy"] > 0.8, name
