import os

import pytest
import torch
from hypothesis import settings

from healsplit_flwr.config import Limits
from healsplit_flwr.simulation.main_server import local_main_server
from healsplit_flwr.support.environment import QUIET
from tests.helpers.launching import launch  # noqa: F401
from tests.helpers.pretrained import draw_shops, tiny_vit
from tests.helpers.sites import site_server, sites  # noqa: F401

os.environ |= QUIET | {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["HEALSPLIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Five shops, each with a folder for each of four classes. Tests must not change it."""
    return draw_shops(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def control(tmp_path_factory):
    """A real main server process, shared by the tests. Starting a run makes it forget the one before."""
    with local_main_server(Limits(), tmp_path_factory.mktemp("main-server") / "log") as control:
        yield control
