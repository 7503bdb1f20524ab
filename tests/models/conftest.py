import re
import textwrap
from pathlib import Path

import pytest
import torch

from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.models import build_halves
from healsplit_flwr.types import Task


@pytest.fixture(scope="session")
def task():
    return Task(("01", "NA", "nævus"), 3, 28, (0.5, 0.4, 0.3), (0.2, 0.25, 0.3))


@pytest.fixture(scope="session")
def manual():
    return (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def snippets(manual):
    return re.findall(r"```python\n(.*?)```", manual, re.DOTALL)


@pytest.fixture
def own_model(tmp_path):
    """Write a user's file, and return the settings that name its function `halves`."""

    def write(source):
        path = tmp_path / "my_model.py"
        path.write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(source), encoding="utf-8")
        return ModelSettings(model=f"{path}:halves")

    return write


@pytest.fixture(scope="session")
def trained(task):
    """Build halves whose weights and BatchNorm statistics have left their initial values."""

    def build(settings):
        halves = build_halves(settings, task, seed=1)
        model = torch.nn.Sequential(halves.client, halves.server)
        images = torch.randn(6, 3, 28, 28, generator=torch.Generator().manual_seed(0))
        torch.nn.functional.cross_entropy(model(images), torch.arange(6) % 3).backward()
        torch.optim.SGD(model.parameters(), lr=0.01).step()
        return halves

    return build
