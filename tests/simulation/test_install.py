import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_from_another_folder(launch, tmp_path, source):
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

    where = launch(tmp_path / "venv/bin/python", "-c", "import server_app; print(server_app.__file__)")
    assert str(packages) in where.finish()[1]
    flags = ["--clients=5", "--rounds=1", "--samples-per-round=128", "--out=run"]
    code, output = launch(tmp_path / "venv/bin/healsplit", "run", *flags).finish()
    assert code == 0 and (tmp_path / "run/report/report.html").exists(), output
