"""Freeing an exported graph from the device that it was traced on, so that `.to("cuda")` works."""

from collections.abc import Mapping

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten


def follow_the_input(program: ExportedProgram) -> None:
    """Whatever the graph would make or keep on the CPU is moved to where its first input is."""
    kinds = {spec.arg.name: spec.kind for spec in program.graph_signature.input_specs}
    for module in program.graph_module.modules():  # A no_grad or autocast block is a graph of its own.
        if isinstance(module, GraphModule):
            _rewrite(module.graph, kinds if module is program.graph_module else {})
            module.recompile()


def _rewrite(graph: Graph, kinds: Mapping[str, InputKind]) -> None:
    inputs = graph.find_nodes(op="placeholder")
    given = [
        node
        for node in inputs
        if isinstance(node.meta.get("val"), torch.Tensor)
        and kinds.get(node.name, InputKind.USER_INPUT) == InputKind.USER_INPUT
    ]

    def move(node: Node, *, after: Node) -> None:
        value = node.meta["val"]
        with graph.inserting_before(after.next):
            like = graph.call_function(aten.new_empty.default, (given[0], [0]), {"dtype": value.dtype})
            moved = graph.call_function(aten.to.other, (node, like))
        like.meta["val"], moved.meta["val"] = value.new_empty(0), value
        node.replace_all_uses_with(moved, lambda user: user is not moved)

    for node in list(graph.nodes):
        if kinds.get(node.name) == InputKind.CONSTANT_TENSOR:
            move(node, after=inputs[-1])
        elif node.target is aten.to.device:
            node.target, node.args = aten.to.dtype, (node.args[0], *node.args[2:])
        elif node.target in (aten.to.dtype_layout, aten._assert_tensor_metadata.default):
            node.kwargs = {key: value for key, value in node.kwargs.items() if key != "device"}
        elif "device" in node.kwargs and given:
            move(node, after=node)
