"""Write the joined model as one file that loads with torch alone."""

import io
import json
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Halves, evaluating
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Task

FORMAT = 1
METADATA_FILE = "healsplit.json"

_ADVICE = (
    "Its forward pass must not branch on tensor values or on the batch size. "
    "`healsplit predict` works without an export."
)


class _Classifier(nn.Module):
    """Maps uint8 pixels (samples, channels, size, size) to logits (samples, classes)."""

    mean: Tensor
    std: Tensor

    def __init__(self, halves: Halves, task: Task) -> None:
        super().__init__()
        self.client, self.server, self.classes = halves.client, halves.server, len(task.classes)
        # Buffers, so that they follow the loaded model to another device.
        self.register_buffer("mean", torch.tensor(task.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(task.std).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.server(self.client((pixels.float() / 255 - self.mean) / self.std))
        return logits.reshape(-1, self.classes)  # A user's bare squeeze() drops the axis of a single sample.


def export_model(path: Path, halves: Halves, task: Task) -> None:
    """Write or replace `path` with a `torch.export` archive of the halves, which must be on the CPU."""
    if path.suffix != ".pt2":
        raise HealSplitError(f"Cannot export to {path}: torch expects a file name that ends in .pt2.")
    classifier, archive = _Classifier(halves, task), io.BytesIO()
    metadata = json.dumps({"format": FORMAT, **json.loads(replace(task, backbone=None).to_json())})
    with evaluating(classifier):
        try:
            # An example of one sample would fix the batch size at 1.
            batch = {0: Dim("batch", min=1)}
            program = torch.export.export(classifier, (_noise(2, task),), dynamic_shapes=(batch,))
            _compare(program, classifier, task)
            _forget_source(program)
            torch.export.save(program, archive, extra_files={METADATA_FILE: metadata})
        except Exception as error:  # Tracing a user's code can raise anything, at great length.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise HealSplitError(
                f"Cannot export this model: {type(error).__name__}: {cause}. {_ADVICE}"
            ) from error
    write_atomically(path, archive.getvalue())


@torch.no_grad()
def _compare(program: ExportedProgram, classifier: nn.Module, task: Task) -> None:
    """Tracing follows one path through the code, and assumes that a single sample takes it too."""
    exported = program.module()
    for samples in (1, 3):
        pixels = _noise(samples, task)
        with seeded("export"):  # A user's model may draw random numbers even in eval mode.
            expected = classifier(pixels)
        with seeded("export"):
            logits = exported(pixels)
        if not torch.allclose(logits, expected, rtol=1e-4, atol=1e-5, equal_nan=True):
            raise ValueError(f"the traced graph gives other logits for a batch of {samples}")


def _forget_source(program: ExportedProgram) -> None:
    """The file is made to be shared, so it should not quote the user's paths and code."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)


def _noise(samples: int, task: Task) -> Tensor:
    """The archive keeps its example input, which therefore must not be anyone's image."""
    shape = (samples, task.channels, task.size, task.size)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator("export"))
