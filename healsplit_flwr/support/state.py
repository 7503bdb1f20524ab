"""Nested state as safetensors bytes: tensors and arrays in the body, all else as JSON. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch

_TREE = "tree"
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def pack(state: Any) -> bytes:
    """Encode dicts, lists, tuples, sets, tensors, arrays and scalars. Anything else is a TypeError."""
    tensors: dict[str, torch.Tensor] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            name = str(len(tensors))
            is_array = isinstance(value, np.ndarray)
            tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value.detach()
            tensors[name] = tensor.cpu().clone(memory_format=torch.contiguous_format)
            return {"array" if is_array else "tensor": name}
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if type(value) in _SEQUENCES.values():
            return {type(value).__name__: [encode(item) for item in value]}
        if isinstance(value, np.generic):
            return value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise TypeError(f"a {type(value).__name__} cannot be stored")

    tree = json.dumps(encode(state)).encode()
    return safetensors.torch.save(tensors | {_TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})


def unpack(data: bytes) -> Any:
    tensors = safetensors.torch.load(data)

    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "dict":
            return {decode(key): decode(item) for key, item in content}
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(decode, content))
        return tensors[content].numpy() if kind == "array" else tensors[content]

    return decode(json.loads(tensors[_TREE].numpy().tobytes()))


def restore_attributes(owner: object, state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        if isinstance(current := getattr(owner, name, None), dict) and isinstance(value, dict):
            current.clear()  # In place, so that a defaultdict or a Counter stays what it is.
            current.update(value)
        else:
            setattr(owner, name, value)
