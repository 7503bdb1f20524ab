import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from healsplit_flwr import open_run
from tests.helpers.tutorial import BLOCKS, furnish

ROOT = Path(__file__).parents[2]


def install(tmp_path, source):
    """The new environment borrows this one's dependencies, but not its editable install of the checkout."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    pip, package = [tmp_path / "venv/bin/pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", package], check=True)
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    for script in Path(sys.executable).parent.glob("fl*"):
        body = script.read_text().partition("\n")[2]
        (tmp_path / "venv/bin" / script.name).write_text(f"#!{tmp_path}/venv/bin/python\n{body}")
        (tmp_path / "venv/bin" / script.name).chmod(0o755)
    return packages


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_plays_the_tutorials_first_run(launch, tmp_path, photos, vit, source):
    packages = install(tmp_path, source)
    where = launch(tmp_path / "venv/bin/python", "-c", "import server_app; print(server_app.__file__)")
    assert str(packages) in where.finish()[1]
    hub = {"HF_HOME": str(home := furnish(tmp_path, photos, vit)), "HF_HUB_CACHE": str(home / "hub")}
    shell = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/venv/bin:{os.defpath}", "PYTHONPATH": ""}
    code, output = launch("bash", "-ec", "".join(BLOCKS[:2]), environment=os.environ | shell | hub).finish()
    assert code == 0 and (tmp_path / "runs/photos/report/report.html").exists(), output
    assert open_run(tmp_path / "runs/photos").summary["accuracy"] > 0.8


@pytest.mark.slow
def test_the_example_app_catches_its_label_flipper_with_an_installed_wheel(launch, tmp_path):
    packages = install(tmp_path, "wheel")
    assert (packages / "healsplit_flwr/py.typed").exists()
    assert (packages / "client_app/app.py").exists()  # The example's modules must win over these.
    app = shutil.copytree(ROOT / "examples/flower_app", tmp_path / "app")
    (line,) = re.findall(r"^\(\. .*flwr run.*$", (ROOT / "docs/api.md").read_text(), re.M)
    environment = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.defpath}", "PYTHONPATH": ""}
    flower = launch("sh", "-c", line, folder=app, environment=environment)
    _, output = flower.finish()
    flippers = set(re.findall(r"Client (\d+) flips its labels", output))
    suspects = re.findall(r"Round (\d): client (\d+) (?:repaired|healed|excluded)", output)
    assert len(flippers) == 1 and {name for _, name in suspects} == flippers, output
    assert {"3", "4", "5"} <= {number for number, _ in suspects}, output
    assert float(re.findall(r"Final accuracy: ([\d.]+)%", output)[0]) > 75
    psutil.wait_procs(flower.processes(), timeout=60)
    assert not flower.processes()
