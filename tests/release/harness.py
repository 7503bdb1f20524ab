"""What making a release's fixtures and testing them share.

This is the only file of the release tests that may use the package's internal names. The others keep to
the names of docs/api.md, the command line and the stored files, so that they survive any restructuring.
"""

import csv
import dataclasses
import hashlib
import importlib
import inspect
import io
import json
import sys
import tomllib
import uuid
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import typer
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from PIL import Image
from tokenizers import Tokenizer

import healsplit_flwr
from client_app.app import app as client_app
from healsplit_flwr import cli
from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile, MainServerFile, SiteFile
from healsplit_flwr.runs.folder import RunFolder
from main_server.app import main as main_server_command  # noqa: F401 (the tests take it from here)
from server_app.app import app as server_app
from tests.helpers.hosts import Host, can_isolate, free_ports  # noqa: F401 (likewise)

PLACEHOLDER = "/HOME-OF-THE-FIXTURES"
"""Stands for the folder in which the fixtures were made, wherever they hold an absolute path."""
PORTS = {"gateway": 19092, "main-server": 19500, "control": 18000}
SITES = ["basel", "bern", "chur"]
CLASSES = ["bars", "dots", "stripes"]
TOPICS = {
    "app": "app login phone code screen",
    "card": "card pin blocked lost atm",
    "loan": "loan rate month owe debt",
}
UNSEEN = {"table": "unseen.csv", "text": "unseen.jsonl", "image": "unseen"}
"""For each kind of input, the samples on which a stored model is asked."""
STABLE = {
    "healsplit_flwr": ["HealSplitError", "RunResult", "audit", "open_run", "run"],
    "healsplit_flwr.attacks": ["Attack", "AttackContext", "Overview"],
    "healsplit_flwr.config": ["DefenseSettings"],
    "healsplit_flwr.defense": ["Defense", "Detector", "Healer", "Healing"],
    "healsplit_flwr.flower": ["HealSplitStrategy", "train_half"],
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
            replies.append(self._reply(message, message.metadata.dst_node_id))
        return replies

    def _reply(self, message, node):
        return client_app(message, Context(1, node, {}, RecordDict(), {}))


class Nodes(Grid):
    """The nodes of a user's own Flower app, each with its `partition-id`."""

    def __init__(self, app, count):
        super().__init__()
        self._app, self._count = app, count

    def get_node_ids(self):
        return list(range(100, 100 + self._count))

    def _reply(self, message, node):
        return self._app(message, Context(1, node, {"partition-id": node - 100}, RecordDict(), {}))


@contextmanager
def _replaced(name, stand_in):
    """Replace an internal function in whichever of the package's modules hold it."""
    ours = [module for title, module in list(sys.modules.items()) if title.startswith("healsplit_flwr.")]
    holders = [module for module in ours if name in vars(module)]
    assert holders, f"no module has {name} any more, so the real one would run"
    with ExitStack() as stack:
        for module in holders:
            stack.enter_context(mock.patch.object(module, name, stand_in))
        yield


def without_flower(grid=None):
    """Within this, every run plays in this process, with a grid in place of Flower."""

    def flwr_run(run_config, *_, **__):
        server_app(grid or Grid(), Context(1, 0, {}, RecordDict(), dict(run_config)))

    return _replaced("flwr_run", flwr_run)


def sharing_main_server(control):
    """Within this, every run uses one main server. Starting its own would take most of a tiny run's time."""
    # Imported first, because a module that is imported later would keep the stand-in for good.
    importlib.import_module("healsplit_flwr.flower")
    return _replaced("local_main_server", lambda *_, **__: nullcontext(control))


def without_reports():
    """Within this, no report is drawn. Each takes more than a second."""
    importlib.import_module("healsplit_flwr.report.writing")  # The package imports it late.
    return _replaced("write_report", lambda folder, *_, **__: folder / "report/report.html")


def healsplit(line, grid=None):
    """Run a command in this process, with a grid in place of Flower. Return its exit code and output."""
    with (
        without_flower(grid),
        mock.patch.object(sys, "argv", ["healsplit", *line.split()]),
        redirect_stdout(io.StringIO()) as output,
    ):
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


def write_rows(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_json(path):
    return json.loads(Path(path).read_text())


def read_toml(path):
    return tomllib.loads(Path(path).read_text())


def flatten(nested, prefix=""):
    """The values of nested dicts, under keys such as `seconds.total`."""
    flat = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def draw_patients(home):
    """Write patients.csv and unseen.csv. Chur has many wrong labels, and the other sites have a few."""
    rng, rows = np.random.RandomState(1), []
    for number in range(486):
        site, state = [*SITES, "davos"][number % 4], rng.randint(3)
        wrong = rng.rand() < (0.4 if site == "chur" else 0.04)
        split = {0: "test", 1: "validation"}.get(number // 4 % 8, "train")
        row = {
            "age": round(rng.normal(35 + 18 * state, 5)),
            "dose": f"{rng.normal([2, 6, 4][state], 0.6):.2f}" if rng.rand() > 0.05 else "",
            "pain": "sharp" if rng.rand() < 0.1 + 0.4 * state else "dull",
        }
        label = ["well", "ill", "worse"][(state + (wrong and split == "train")) % 3]
        rows.append(row | {"site": site, "split": split, "label": label} if number < 480 else row)
    rows[15] |= {"age": 900, "dose": "-70"}  # A slip of the pen, which is found as an outlier.
    write_rows(home / "patients.csv", rows[:480])
    write_rows(home / "unseen.csv", rows[480:])


def draw_questions(home):
    """Write questions.csv and unseen.jsonl. Most of a text's words belong to its topic."""
    rng, rows, words = np.random.RandomState(2), [], " ".join(TOPICS.values()).split()
    for number in range(486):
        topic = list(TOPICS)[number % 3]
        text = [*rng.choice(TOPICS[topic].split(), rng.randint(5, 10)), *rng.choice(words, 2)]
        rows.append({"text": " ".join(text), "label": topic})
    write_rows(home / "questions.csv", rows[:480])
    (home / "unseen.jsonl").write_text("".join(json.dumps({"text": r["text"]}) + "\n" for r in rows[480:]))


def draw_data(home):
    """Write all the data on which the fixtures were made. Stored runs need it exactly as it was."""
    draw_images(home)
    draw_patients(home)
    draw_questions(home)


def replace_in_files(folder, old, new):
    """Checkpoints and exports carry checksums, so they are left alone. They hold no path."""
    for path in folder.rglob("*"):
        sealed = path.suffix in (".checkpoint", ".pt2")
        if path.is_file() and not sealed and old.encode() in (data := path.read_bytes()):
            if path.suffix == ".safetensors":
                end = 8 + int.from_bytes(data[:8], "little")
                header = data[8:end].rstrip().replace(old.encode(), new.encode())
                header += b" " * (-len(header) % 8)
                path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
            else:
                path.write_bytes(data.replace(old.encode(), new.encode()))


def host_file_as_read(path):
    """What a host makes of its file, with the file's own keys."""
    kinds = {"coordinator.toml": CoordinatorFile, "main-server.toml": MainServerFile, "site.toml": SiteFile}
    return kinds[path.name].read(path).model_dump(mode="json", by_alias=True)


def settings_as_read(run):
    """What today's code makes of the settings that a run stored, with the file's own keys."""
    return _settings_of(run).model_dump(mode="json")


def _settings_of(run):
    return RunFolder.open(Path(run)).settings()


def chosen_settings(run):
    """The settings of a run that differ from the defaults, as they go into the name of a sweep's cell."""
    return _settings_of(run).model_dump(exclude_defaults=True, exclude={"ray", "out"})


def cell_digest(settings):
    """How a sweep ends a cell's name, given the settings that differ from the defaults."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


def predictions(run, inputs="unseen", flags=""):
    lines = succeed(f"predict {run} {inputs} {flags}").splitlines()
    rows = (line.split("\t") for line in lines)
    return {place: [label, float(confidence)] for place, label, confidence in rows}


def plain(table):
    """A DataFrame as JSON can hold it: by column, and then by row."""
    return json.loads(table.to_json())


@torch.no_grad()
def result_fields(run, kind):
    """Every field of a `RunResult` that docs/api.md shows, bar the folder, as JSON can hold them."""
    result = healsplit_flwr.open_run(run)
    task, tables = result.task, ("rounds", "sites", "classes", "confusion", "findings")
    fields = {name: plain(getattr(result, name)) for name in tables}
    fields["summary"] = result.summary
    fields["predict"] = plain(result.predict(UNSEEN[kind]))
    fields["task"] = {name: getattr(task, name) for name in ("classes", "channels", "size", "mean", "std")}
    if kind == "image":  # The documents say only of images what the module takes.
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (task.mean, task.std))
        images = (_unseen_pixels() / 255 - mean) / std
        fields |= {name: getattr(result, name)(images).tolist() for name in ("model", "best_model")}
    return json.loads(json.dumps(fields))


def _unseen_pixels():
    images = [np.array(Image.open(path).convert("RGB")) for path in sorted(Path("unseen").glob("*/*.png"))]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()


def load_export(path):
    extra = {"healsplit.json": "", "tokenizer.json": ""}
    return torch.export.load(path, extra_files=extra).module(), extra


@torch.no_grad()
def export_answers(path, kind):
    """Use an export as the documents show. Return its description, and its answers on the unseen samples."""
    model, extra = load_export(path)
    about = json.loads(extra["healsplit.json"])
    if kind == "text":
        texts = [line["text"] for line in read_lines(UNSEEN[kind])]
        tokens = Tokenizer.from_str(extra["tokenizer.json"]).encode_batch(texts)
        inputs = [torch.tensor([t.ids for t in tokens]), torch.tensor([t.attention_mask for t in tokens])]
    elif kind == "table":
        layout, rows = about["layout"], read_rows(UNSEEN[kind])
        inputs = [torch.tensor([[_number(row[name], layout[name]) for name in layout] for row in rows])]
    else:
        inputs = [_unseen_pixels()]
    chances = model(*inputs).softmax(1)
    return about, [[about["classes"][row.argmax()], float(row.max())] for row in chances]


def _number(cell, column):
    return float(column["categories"].index(cell) if column.get("categories") else cell or "nan")


def interface():
    """What users may rely on, as lines of text. A later release may add lines, and must lose none."""
    parts = {
        "commands": _commands(typer.main.get_command(cli.app), "healsplit"),
        "choices": (line.split()[0] for line in succeed("list").splitlines() if line.startswith(" ")),
        "settings": _settings(Settings),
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


def _python():
    for module, names in STABLE.items():
        for name in names:
            value, title = getattr(importlib.import_module(module), name), f"{module}.{name}"
            yield title
            if hasattr(value, "model_fields"):
                yield from (f"{title}.{field}" for field in value.model_fields)
                continue
            if inspect.isclass(value) and issubclass(value, Exception):
                continue
            if name == "RunResult":  # Only `run` and `open_run` make one, so its constructor is no promise.
                yield from (f"{title}.{field}" for field in vars(value) if not field.startswith("_"))
            else:
                yield from _parameters(value, title)
            if dataclasses.is_dataclass(value):
                yield from (f"{title}.{field.name}" for field in dataclasses.fields(value))
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if not method.startswith("_"):
                    yield from _parameters(function, f"{title}.{method}")


def _parameters(function, title):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"{title}({parameter.name}=)"
        if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            yield f"{title}({place}: {parameter.name})"
        if parameter.default is not parameter.empty:
            yield f"{title}({parameter.name} is optional)"
