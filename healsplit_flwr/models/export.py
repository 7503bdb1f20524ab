"""Write the joined model as one file that loads with torch alone."""

import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import RULES
from healsplit_flwr.data.kinds.text import WIDTH
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Halves, evaluating
from healsplit_flwr.models.hub.files import TOKENIZER
from healsplit_flwr.models.hub.libraries import TextNetwork
from healsplit_flwr.models.portable import follow_the_input
from healsplit_flwr.runs.thresholds import Threshold
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Task

FORMAT = 1
METADATA_FILE = "healsplit.json"

_TEXT_RULE = (
    "Strip it, end each line with a line feed that no space precedes, put a space for NUL, and keep the "
    "whole letters in its first max_bytes of UTF-8. tokenizer.json does the rest, letter case included."
)
_ADVICE = (
    "Its forward pass must not branch on tensor values or on the batch size. "
    "`healsplit predict` works without an export."
)


class Classifier(nn.Module):
    """Maps stored samples, such as uint8 pixels, to logits (samples, classes)."""

    shapes: tuple[dict[int, Any], ...] = ({0: Dim("batch", min=1)},)
    """The axes of each input that vary."""

    def __init__(self, halves: Halves, task: Task) -> None:
        super().__init__()
        self.client, self.server, self.classes = halves.client, halves.server, len(task.classes)
        self.prepare, self._kind = kind_of(task).preparation(), kind_of(task)

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.server(self.client(self.prepare(pixels)))
        return logits.reshape(-1, self.classes)  # A user's bare squeeze() drops the axis of a single sample.

    def example(self, samples: int) -> tuple[Tensor, ...]:
        return (self._kind.example(samples),)

    @torch.no_grad()
    def require_same(self, exported: Callable[..., Tensor], *, tolerance: float) -> None:
        """Tracing follows one path through the code, and assumes that a single sample takes it too."""
        for samples in (1, 3):
            inputs = self.example(samples)
            with seeded("export"):  # A user's model may draw random numbers even in eval mode.
                expected = self(*inputs)
            with seeded("export"):
                logits = exported(*inputs)
            if not torch.allclose(logits, expected, rtol=tolerance, atol=tolerance / 10, equal_nan=True):
                raise ValueError(f"the traced graph gives other logits for a batch of {samples}")


class _TextClassifier(Classifier):
    """A graph cannot hold a tokenizer, so it begins after that."""

    client: TextNetwork
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},) * 2

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:  # type: ignore[override]
        return self.server(self.client.embed(input_ids, attention_mask))

    def example(self, samples: int) -> tuple[Tensor, ...]:
        return self.client.tokenize(*super().example(samples))


def export_model(path: Path, halves: Halves, task: Task, threshold: Threshold | None = None) -> None:
    """Write or replace `path` with a `torch.export` archive of the halves, which must be on the CPU."""
    if path.suffix != ".pt2":
        raise HealSplitError(f"Cannot export to {path}: torch expects a file name that ends in .pt2.")
    archive = io.BytesIO()
    with tracing(halves, task) as classifier:
        # An example of one sample would fix the batch size at 1.
        program = torch.export.export(classifier, classifier.example(2), dynamic_shapes=classifier.shapes)
        follow_the_input(program)
        classifier.require_same(program.module(), tolerance=1e-4)
        _forget_source(program)
        torch.export.save(program, archive, extra_files=description(halves, task, threshold))
    write_atomically(path, archive.getvalue())


def description(halves: Halves, task: Task, threshold: Threshold | None) -> dict[str, str]:
    """The files that go with an exported graph."""
    about = asdict(task) | {"layout": json.loads(task.layout or "null")}
    del about["backbone"]
    about["learned_from"] = halves.learned_from
    about |= {"rules": {"text": _TEXT_RULE}, "max_bytes": WIDTH} if task.kind == "text" else {}
    about |= {"rules": RULES} if task.kind == "table" else {}
    about |= {"threshold": asdict(threshold)} if threshold else {}
    files = {METADATA_FILE: json.dumps({"format": FORMAT, **about})}
    if isinstance(halves.client, TextNetwork):
        files[TOKENIZER] = halves.client.tokenizer.to_str()
    return files


@contextmanager
def tracing(halves: Halves, task: Task) -> Iterator[Classifier]:
    """Yield the module to trace, and explain whatever goes wrong with it."""
    classifier = (_TextClassifier if isinstance(halves.client, TextNetwork) else Classifier)(halves, task)
    with evaluating(classifier), warnings.catch_warnings(action="ignore"):  # They concern torch's insides.
        try:
            yield classifier
        except Exception as error:  # Tracing a user's code can raise anything, at great length.
            cause = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().partition("\n")[0].rstrip(".")
            raise HealSplitError(
                f"Cannot export this model: {type(error).__name__}: {cause}. {_ADVICE}"
            ) from error


def _forget_source(program: ExportedProgram) -> None:
    """The file is made to be shared, so it should not quote the user's paths and code."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)
