"""`check` either refuses a model with a remedy, or a run can train and heal it."""

import pytest

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.model import fitted_to_model, prepare_model
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.dry_run import dry_run
from healsplit_flwr.preflight.dry_run.round import try_round
from tests.helpers.local import run_locally

SOURCE = """
import torch
from torch import nn

class Server(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = nn.Linear(4, 8), nn.Linear(8, 10)
        {setup}

    def _load_from_state_dict(self, state, prefix, metadata, *others):
        assert metadata["version"] == 1  # As torchvision's MNASNet does.
        super()._load_from_state_dict(state, prefix, metadata, *others)

    def forward(self, x):
        x = {pooled}
        y = self.last(self.hidden(x).relu())
        {after}
        return y

def halves():
    client, server = nn.Conv2d(1, 4, 7, stride=7), Server()
    return client, {server}
"""
PLAIN = {"setup": "", "pooled": "x.mean((2, 3))", "after": "", "server": "server"}
QUICK = {"clients": 4, "rounds": 1, "samples-per-round": 33, "attack": "sp-spike", "malicious-ratio": 0.25}
QUICK |= {"defense.gan-steps": 1, "defense.distill-steps": 1}


@pytest.fixture
def model(tmp_path):
    def write(**parts):
        (tmp_path / "net.py").write_text(SOURCE.format(**PLAIN | parts))
        return QUICK | {"model": f"{tmp_path}/net.py:halves"}

    return write


def start(settings):
    return prepare_model(fitted_to_model(load_settings(settings)))


@pytest.mark.parametrize(
    "parts",
    [
        {"server": "torch.compile(server)"},
        {"pooled": "nn.functional.adaptive_avg_pool2d(x, 1).squeeze()"},
        {"pooled": "x.relu_().view(len(x), 4, -1).mean(2)"},
        {"setup": "self.mix = nn.Linear(4, 4)", "pooled": "self.mix(x.flatten(2).permute(2, 0, 1)).mean(0)"},
        {
            "setup": "self.register_buffer('mask', torch.ones(10, dtype=torch.bool))",
            "after": "y = y * self.mask",
        },
    ],
)
def test_an_ordinary_idiom_passes_and_is_healed(model, control, tmp_path, parts):
    dry_run(start(settings := model(**parts)), [33])
    summary = run_locally(control, tmp_path / "run", settings).summary()
    assert summary["clients"]["attackers_caught"] == 1 and not summary["rounds_discarded"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"after": "y = (y, y) if self.training else y"}, "returns a tuple.*aux_logits=False"),
        ({"server": "torch.jit.script(server)"}, "TorchScript.*plain module"),
        ({"after": "assert len(y) != 31"}, "batch of 31"),
        ({"setup": "self.noise = torch.randn(10)", "after": "y = y + self.noise"}, "stored.*buffer"),
        ({"setup": "self.register_buffer('m', torch.full((1,), -torch.inf))"}, "persistent=False"),
        ({"setup": "self.head = lambda y: self.last.bias + y", "after": "y = self.head(y)"}, "lambda"),
    ],
)
def test_what_a_run_would_die_of_is_refused_with_a_remedy(model, parts, message):
    with pytest.raises(HealSplitError, match=message):
        dry_run(start(model(**parts)), [33])


def test_the_rehearsed_round_goes_as_far_as_substitutes(model):
    assert try_round(start(model())).metrics["substitutes.generated"] > 0
