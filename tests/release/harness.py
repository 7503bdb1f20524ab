"""What making a release's fixtures and testing them share. It must run under the release's code too."""

import dataclasses
import hashlib
import importlib
import inspect
import io
import json
import sys
import uuid
from contextlib import ExitStack, redirect_stdout
from unittest import mock

import numpy as np
import typer
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from PIL import Image

from client_app.app import app as client_app
from healsplit_flwr import cli
from healsplit_flwr.config import Settings
from healsplit_flwr.transport.v1 import main_server_pb2
from server_app.app import app as server_app

PLACEHOLDER = "/HOME-OF-THE-FIXTURES"
"""Stands for the folder in which the fixtures were made, wherever they hold an absolute path."""
PORTS = {"gateway": 19092, "main-server": 19500, "control": 18000}
SITES = ["basel", "bern", "chur"]
CLASSES = ["bars", "dots", "stripes"]
STABLE = {
    "healsplit_flwr.attacks": ["Attack", "AttackContext", "Overview"],
    "healsplit_flwr.config": ["DefenseSettings"],
    "healsplit_flwr.defense": ["Defense", "Healing"],
    "healsplit_flwr.models.store": ["load_model"],
    "healsplit_flwr.types": ["Record", "Task", "Verdict"],
}


class Grid:
    """Calls the ClientApp in this process. Its user presses Ctrl-C after `stop_after` clients' turns."""

    def __init__(self, stop_after=None):
        self.turns, self._stop_after = 0, stop_after
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def get_node_ids(self):
        return [7, 8]

    def send_and_receive(self, messages, timeout=None):
        replies = []
        for message in messages:
            if self.turns == self._stop_after:
                raise KeyboardInterrupt
            self.turns += 1
            message.metadata.__dict__["_message_id"] = str(uuid.uuid4())
            replies.append(
                client_app(message, Context(1, message.metadata.dst_node_id, {}, RecordDict(), {}))
            )
        return replies


def healsplit(line, grid=None):
    """Run a command in this process, with a grid in place of Flower. Return its exit code and output."""

    def flwr_run(run_config, *_, **__):
        server_app(grid or Grid(), Context(1, 0, {}, RecordDict(), dict(run_config)))

    ours = [module for name, module in list(sys.modules.items()) if name.startswith("healsplit_flwr.")]
    launchers = [module for module in ours if "flwr_run" in vars(module)]
    assert launchers, "nothing would keep the command from starting Flower"
    with ExitStack() as stack:
        for module in launchers:
            stack.enter_context(mock.patch.object(module, "flwr_run", flwr_run))
        stack.enter_context(mock.patch.object(sys, "argv", ["healsplit", *line.split()]))
        output = stack.enter_context(redirect_stdout(io.StringIO()))
        try:
            cli.main()
        except SystemExit as ended:
            return ended.code, output.getvalue()
    return 0, output.getvalue()


def succeed(line, grid=None):
    code, output = healsplit(line, grid)
    assert code == 0, f"healsplit {line}\n{code}\n{output}"
    return output


def draw_images(home):
    """Write images/, to train on, and unseen/. The stored runs depend on every pixel."""
    rng = np.random.RandomState(0)  # NumPy guarantees the stream of this generator, and of no newer one.
    rows, columns = np.indices((28, 28)) // 7 % 2
    for label, pattern in zip(CLASSES, (columns, rows * columns, rows), strict=True):
        for folder, count in (("images", 200), ("unseen", 2)):
            (home / folder / label).mkdir(parents=True)
            for number in range(count):
                pixels = pattern * rng.randint(60, 120) + rng.randint(0, 130, (28, 28))
                Image.fromarray(pixels.astype(np.uint8)).save(home / folder / label / f"{number:03}.png")


def replace_in_files(folder, old, new):
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix != ".checkpoint" and old.encode() in (data := path.read_bytes()):
            if path.suffix == ".safetensors":
                end = 8 + int.from_bytes(data[:8], "little")
                header = data[8:end].rstrip().replace(old.encode(), new.encode())
                header += b" " * (-len(header) % 8)
                path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
            else:
                path.write_bytes(data.replace(old.encode(), new.encode()))


def cell_digest(settings):
    """How a sweep of format 1 ends a cell's name, given the settings that differ from the defaults."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


def predictions(run):
    lines = succeed(f"predict {run} unseen").splitlines()
    return {path: [label, float(confidence)] for path, label, confidence in map(str.split, lines)}


def interface():
    """What users may rely on, as lines of text. A later release may add lines, and must lose none."""
    parts = {
        "commands": _commands(typer.main.get_command(cli.app), "healsplit"),
        "choices": (line.split()[0] for line in succeed("list").splitlines() if line.startswith(" ")),
        "settings": _settings(Settings),
        "protocol": _protocol(),
        "python": _python(),
    }
    return {name: sorted(set(lines)) for name, lines in parts.items()}


def _commands(command, words):
    yield words
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    yield from (f"{words} ARGUMENT-{number}" for number, _ in enumerate(arguments, 1))
    for option in command.params:
        if option not in arguments:
            yield from (f"{words} {flag}{'' if option.is_flag else ' VALUE'}" for flag in option.opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from _commands(below, f"{words} {name}")


def _settings(group, prefix=""):
    schema = group.model_json_schema()["properties"]
    for field in group.model_fields.values():
        key = prefix + field.alias
        if hasattr(field.annotation, "model_fields"):
            yield from _settings(field.annotation, f"{key}.")
        else:
            yield key
            yield from (f"{key}={choice}" for choice in schema[field.alias].get("enum", ()))


def _protocol():
    file = FileDescriptorProto.FromString(main_server_pb2.DESCRIPTOR.serialized_pb)
    for service in file.service:
        for rpc in service.method:
            sent = "stream " * rpc.client_streaming + rpc.input_type
            returned = "stream " * rpc.server_streaming + rpc.output_type
            yield f"{file.package}.{service.name}/{rpc.name}({sent}) returns ({returned})"
    for message in file.message_type:
        yield from _message(message, message.name)


def _message(message, name):
    for field in message.field:
        kind = field.type_name or field.Type.Name(field.type)
        yield f"{name}.{field.name} = {field.number}: {field.Label.Name(field.label)} {kind}"
    for enum in message.enum_type:
        yield from (f"{name}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for nested in message.nested_type:
        yield from _message(nested, f"{name}.{nested.name}")


def _python():
    for module, names in STABLE.items():
        for name in names:
            value, title = getattr(importlib.import_module(module), name), f"{module}.{name}"
            yield title
            if hasattr(value, "model_fields"):
                yield from (f"{title}.{field}" for field in value.model_fields)
                continue
            yield from _parameters(value, title)
            if dataclasses.is_dataclass(value):
                yield from (f"{title}.{field.name}" for field in dataclasses.fields(value))
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if not method.startswith("_"):
                    yield from _parameters(function, f"{title}.{method}")


def _parameters(function, title):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"{title}({parameter.name}=)"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{title}({place}: {parameter.name})"
        if parameter.default is not parameter.empty:
            yield f"{title}({parameter.name} is optional)"
