"""Write the joined model as one ONNX file, which gives each sample's label and probabilities."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from healsplit_flwr.data.kinds.table import Table
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Halves
from healsplit_flwr.models.export import Classifier, description, tracing
from healsplit_flwr.runs.thresholds import Threshold
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.extras import import_extra
from healsplit_flwr.types import Task

if TYPE_CHECKING:
    from healsplit_flwr.models.onnx_graph import Graph

_OPSET = 20
"""The first with regular expressions."""
_INPUTS = {"image": ["pixels"], "text": ["input_ids", "attention_mask"]}


def export_onnx(path: Path, halves: Halves, task: Task, threshold: Threshold | None = None) -> None:
    """Write or replace `path`, once ONNX Runtime has given the model's own logits."""
    if path.suffix != ".onnx":
        raise HealSplitError(f"Cannot export to {path}: the name of an ONNX file ends in .onnx.")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime reports to its makers as it loads.
    runtime, _ = (import_extra(name, "onnx", "An export to ONNX") for name in ("onnxruntime", "onnxscript"))
    from healsplit_flwr.models.onnx_graph import Graph
    from healsplit_flwr.models.onnx_rows import read_cells

    with tracing(halves, task) as classifier, _quiet():
        names, axes = _INPUTS.get(task.kind, ["samples"]), {0: "samples", 1: "tokens"}
        shapes = [{axis: axes[axis] for axis in shape} for shape in classifier.shapes]
        program: Any = torch.onnx.export(
            classifier,
            classifier.example(2),
            input_names=names,
            dynamic_shapes=shapes,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
        traced = program.model_proto
        _compare(runtime, traced.SerializeToString(), classifier)
        graph = Graph(traced)
        inputs = [read_cells(graph, Table(task).columns)] if task.kind == "table" else graph.traced_inputs()
        _answer(graph, graph.call_traced(*inputs), task, threshold)
        content = graph.serialized(description(halves, task, threshold))
        _session(runtime, content)
    write_atomically(path, content)


def _answer(graph: "Graph", logits: str, task: Task, threshold: Threshold | None) -> None:
    classes = list(task.classes)
    if threshold:
        # Logits stay apart where probabilities in float32 are all 1.
        positive = classes.index(threshold.positive_class)
        own, other = (
            graph.node("Gather", logits, graph.constant(n), axis=1) for n in (positive, 1 - positive)
        )
        least = torch.tensor(threshold.probability, dtype=torch.float64).logit().float().numpy()
        reached = graph.node("GreaterOrEqual", graph.node("Sub", own, other), graph.constant(least))
        place = graph.node("Where", reached, graph.constant(positive), graph.constant(1 - positive))
    else:
        place = graph.node("ArgMax", logits, axis=1, keepdims=0)
    graph.add_output("label", graph.node("Gather", graph.constant(np.array(classes, object)), place), object)
    graph.add_output("probabilities", graph.node("Softmax", logits, axis=1), np.float32, len(classes))


def _session(runtime: Any, content: bytes) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _compare(runtime: Any, content: bytes, classifier: Classifier) -> None:
    session = _session(runtime, content)

    def logits(*inputs: torch.Tensor) -> torch.Tensor:
        feed = {taken.name: given.numpy() for taken, given in zip(session.get_inputs(), inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    classifier.require_same(logits, tolerance=2e-3)  # Another library adds in another order.


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter logs what concerns only its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
