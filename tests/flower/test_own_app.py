"""The example app and its two public names, with a real main server and a grid in place of Ray."""

import runpy
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from torch.utils.data import TensorDataset

from healsplit_flwr import HealSplitError
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.config.hosts import COORDINATOR_VARIABLE
from healsplit_flwr.flower import HealSplitStrategy, connection, train_half
from healsplit_flwr.flower.samples import OwnSamples
from healsplit_flwr.transport.channel import SECRET_KEY
from healsplit_flwr.types import Task

EXAMPLE = Path(__file__).parents[2] / "examples/flower_app"
IMAGES, LABELS = torch.randn(40, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(40) % 2
SHAPE = {"input_shape": (1, 8, 8), "classes": 2}


class Nodes:
    def __init__(self, app, configs, keys=()):
        self._app, self._configs, self._keys = app, dict(enumerate(configs, 100)), keys
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def get_node_ids(self):
        return list(self._configs)

    def get_nodes(self):
        return [SimpleNamespace(node_id=node, public_key=key) for node, key in enumerate(self._keys, 100)]

    def send_and_receive(self, messages, timeout=None):
        replies = []
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(uuid.uuid4())
            node = message.metadata.dst_node_id
            replies.append(self._app(message, Context(1, node, self._configs[node], RecordDict(), {})))
        return replies


def test_the_example_catches_its_label_flipper(monkeypatch, capsys, caplog):
    monkeypatch.syspath_prepend(EXAMPLE)
    client, server = (runpy.run_path(EXAMPLE / f"{role}_app.py")["app"] for role in ("client", "server"))
    try:
        grid = Nodes(client, [{"partition-id": part} for part in range(5)])
        server(grid, Context(1, 0, {}, RecordDict(), {"rounds": 4}))
    finally:
        del sys.modules["task"]
    assert "Round 4: 4 of 5 clients kept" in caplog.text
    assert any(f"Round 4: client 100 {outcome}" in caplog.text for outcome in ("repaired", "healed"))
    assert float(capsys.readouterr().out.rpartition("Final accuracy: ")[2].strip("%\n")) > 60


def test_the_example_is_short():
    files = [*EXAMPLE.glob("*.py"), EXAMPLE / "pyproject.toml"]
    assert sum(len(file.read_text().splitlines()) for file in files) < 100


def test_on_a_deployment_its_main_server_and_site_names_are_used(control, tmp_path, monkeypatch):
    address, keys, configs = f'main-server = "{control.endpoint.address}"\n', [], []
    (tmp_path / "credential").write_text(dict(control._metadata)[SECRET_KEY].removeprefix("Bearer "))
    files = 'superlink = "127.0.0.1:1"\ncredential-file = "credential"\nsites-dir = "."\n'
    (tmp_path / "coordinator.toml").write_text(address + files)
    for name in ("east", "north", "west"):
        key = ec.generate_private_key(ec.SECP384R1()).public_key()
        (tmp_path / f"{name}.pub").write_bytes(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
        (tmp_path / f"{name}.toml").write_text(f'{address}name = "{name}"\nrelease = "smashed-data"\n')
        keys.append(key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
        configs.append({"site": str(tmp_path / f"{name}.toml")})
    monkeypatch.setenv(COORDINATOR_VARIABLE, str(tmp_path / "coordinator.toml"))
    seen = []

    def client(message, context):
        seen.append((message.content["config"]["mine"], strategy._strategy.federation))
        return train_half(message, context, TensorDataset(IMAGES, LABELS))

    options = {"defense": DefenseSettings(rho=0.5), "root": (IMAGES[:6], LABELS[:6]), "local_epochs": 2}
    strategy = HealSplitStrategy("cnn", **SHAPE, **options, learning_rate=1e-6)
    start = strategy.model()
    start.client.bottleneck.bias.data.fill_(7)
    grid, config = Nodes(client, configs, keys), ConfigRecord({"mine": "hello"})
    result = strategy.start(grid, ArrayRecord(start.state_dict()), num_rounds=1, train_config=config)

    assert list(strategy.verdicts[1]) == ["east", "north", "west"]
    assert result.train_metrics_clientapp[1]["samples"] == 3 * 2 * 40
    assert strategy.model(result.arrays).client.bottleneck.bias.tolist() == pytest.approx([7] * 3, abs=0.01)
    assert strategy.model().client.bottleneck.bias.abs().max() < 1
    greeting, federation = seen[0]
    assert (greeting, federation.settings.defense.rho, len(federation.root)) == ("hello", 0.5, 6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"attack": "lp"}, "Unknown setting of HealSplitStrategy 'attack'"),
        ({"defense": {"rho": 7}}, "'defense.rho'"),
        ({"input_shape": (1, 8, 9)}, r"\(channels, size, size\)"),
        ({"classes": 1}, "2 or more"),
        ({"model": lambda: None}, "is a lambda"),
        ({"root": (IMAGES[:, 0], LABELS)}, "input_shape is"),
    ],
)
def test_a_mistake_in_the_strategy_is_named(changes, message):
    with pytest.raises(HealSplitError, match=message):
        HealSplitStrategy(**{"model": "cnn"} | SHAPE | changes)


def test_too_few_nodes_and_foreign_arrays_are_named(monkeypatch):
    monkeypatch.setattr(connection, "JOIN_SECONDS", 0)
    strategy, grid = HealSplitStrategy("cnn", **SHAPE), Nodes(None, [{}, {}])
    with pytest.raises(HealSplitError, match=r"2 nodes are connected.*num-supernodes=3"):
        strategy.start(grid)
    with pytest.raises(HealSplitError, match="do not fit"):
        strategy.start(grid, ArrayRecord(torch.nn.Linear(2, 2).state_dict()))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES, LABELS[:3]), "Size mismatch"),
        ((IMAGES[:0], LABELS[:0]), "no samples"),
        ((IMAGES, LABELS + 2), "from 0 to 1"),
        ((IMAGES, LABELS / 2), "one integer"),
        (TensorDataset(IMAGES), "tuple of tensors"),
        (iter(IMAGES), "with a length"),
        (torch.utils.data.DataLoader(TensorDataset(IMAGES, LABELS)), "torch Dataset"),
    ],
)
def test_a_mistake_in_the_data_is_named(data, message):
    with pytest.raises(HealSplitError, match=message):
        OwnSamples(data, Task(("a", "b"), 1, 8, (0,), (1,)))
