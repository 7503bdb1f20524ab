"""Adding steps before and after a traced ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_INNER = "Model/"
"""Columns give their names to inputs, and those are in lower case."""


class Graph:
    """Starts empty. Its values go by their names."""

    def __init__(self, traced: onnx.ModelProto) -> None:
        self._model = onnx.compose.add_prefix(traced, _INNER, rename_functions=False)
        self._traced = self._model.graph
        self._graph = helper.make_graph([], "healsplit", [], [])

    def add_input(self, name: str, dtype: Any) -> None:
        self._graph.input.append(_described(name, dtype))

    def traced_inputs(self) -> list[str]:
        """Take what the traced graph takes."""
        self._graph.input.extend(self._traced.input)
        for value in self._graph.input:
            value.name = value.name.removeprefix(_INNER)
        return [value.name for value in self._graph.input]

    def constant(self, value: Any) -> str:
        name = f"Constant/{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}/{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def call_traced(self, *inputs: str) -> str:
        for given, taken in zip(inputs, self._traced.input, strict=True):
            self.node("Identity", given, name=taken.name)
        self._graph.node.extend(self._traced.node)
        self._graph.initializer.extend(self._traced.initializer)
        return self._traced.output[0].name

    def add_output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        while name in [taken.name for taken in self._graph.input]:
            name += "_"
        self._graph.output.append(_described(self.node("Identity", value, name=name), dtype, *shape))

    def serialized(self, metadata: dict[str, str]) -> bytes:
        self._model.graph.CopyFrom(self._graph)
        for holder in (self._model.graph, *self._model.functions):
            _forget_source(holder)
        helper.set_model_props(self._model, metadata)
        return self._model.SerializeToString()


def _described(name: str, dtype: Any, *shape: int) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["samples", *shape])


def _forget_source(graph: Any) -> None:
    """The file is made to be shared, so it should not quote the user's paths and code."""
    for part in (graph, *graph.node, *getattr(graph, "input", ()), *getattr(graph, "initializer", ())):
        if not isinstance(part, str):
            del part.metadata_props[:]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _forget_source(attribute.g)
