"""The kinds of input. Nothing past the client half knows them. A new one is a file and a row here."""

from functools import lru_cache

from healsplit_flwr.data.kinds.base import Kind
from healsplit_flwr.data.kinds.image import Images
from healsplit_flwr.data.kinds.table import Table
from healsplit_flwr.data.kinds.tensor import Tensors
from healsplit_flwr.data.kinds.text import Text
from healsplit_flwr.types import Task

__all__ = ["KINDS", "Kind", "kind_of"]

KINDS: dict[str, type[Kind]] = {"image": Images, "text": Text, "table": Table, "tensor": Tensors}


@lru_cache(maxsize=8)
def kind_of(task: Task) -> Kind:
    return KINDS[task.kind](task)
