"""`healsplit_flwr.run` from a user's script, with the real Flower."""

import os
import sys

import pytest

SCRIPT = """
import os, signal, sys
import torch
import healsplit_flwr

sys.path.insert(0, "lib")
from nets.small import halves
from poison import Blank

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return dict(os.environ), handlers, torch.get_num_threads(), torch.get_rng_state().tolist(), os.getcwd()

print("The script starts")
torch.set_num_threads(3)
before = state()
tiny = {"clients": 3, "rounds": 1, "samples_per_round": 64, "strategy": "fedavg", "ray": {"workers": 1}}
for attack in (Blank, "none"):
    result = healsplit_flwr.run(model=halves, attack=attack, malicious_ratio=0.34, **tiny)
    print("Result", result.model.server.in_features, result.sites.attacker.sum(), state() == before)
"""
FILES = {
    "script.py": SCRIPT,
    "lib/nets/__init__.py": "WIDTH = 12",
    "lib/nets/small.py": "from torch import nn\nfrom . import WIDTH\n"
    "def halves(): return nn.Sequential(nn.Flatten(), nn.Linear(784, WIDTH)), nn.Linear(WIDTH, 10)",
    "lib/poison.py": "from healsplit_flwr.attacks import Attack\nclass Blank(Attack):\n"
    "    def inputs(self, images, labels, context): return 0 * images, labels",
    **{
        f"{name}.py": "raise SystemExit('ours was meant')"
        for name in ("client_app", "server_app", "main_server")
    },
}


@pytest.mark.slow
def test_a_script_without_a_guard_runs_twice_beside_modules_named_like_ours(launch, tmp_path):
    (tmp_path / "lib/nets").mkdir(parents=True)
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    script = launch(sys.executable, "script.py", environment=os.environ | {"PYTHONPATH": str(tmp_path)})
    code, output = script.finish()
    assert code == 0 and "Result 12 1 True" in output and "Result 12 0 True" in output, output
    assert output.count("The script starts") == 1 and not script.processes()
