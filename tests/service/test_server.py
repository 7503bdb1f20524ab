"""`healsplit-main-server` as a service: its default limits, its health, its stop and where it listens."""

import asyncio
import json
import resource
import signal
import sys

import pytest
import torch

from healsplit_flwr.config import Limits, Settings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.service.server import is_loopback, serve
from healsplit_flwr.transport.stream import open_stream
from healsplit_flwr.types import Task
from main_server.app import main
from tests.support.hosts import events, wait_for
from tests.support.hosts_main_server import SETTINGS, SITES, TASK, batch, running_main_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_main_server(tmp_path_factory.mktemp("service"), {"idle-seconds": 300}) as server:
        yield server
