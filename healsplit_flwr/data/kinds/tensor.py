"""Whatever a user's own data set returns. The layout is one sample's shape and type."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from healsplit_flwr.data.kinds.base import Kind
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.seeds import generator

_MOST_VALUES = 2**26


class _Form(BaseModel):
    shape: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1, max_length=6)]
    dtype: Literal["float32", "int64"]


class Tensors(Kind):
    has_layout = True

    @property
    def description(self) -> str:
        form = json.loads(self.task.layout)
        return f"{form['dtype']} tensors of {' x '.join(map(str, form['shape']))}"

    def example(self, count: int) -> Tensor:
        form = _Form.model_validate_json(self.task.layout)
        values = torch.randn(count, *form.shape, generator=generator("example", count))
        return values if form.dtype == "float32" else (values > 0).long()

    def summarize(self, values: Any, rows: np.ndarray) -> Any:
        first = np.asarray(values[rows[:1]])
        return {"shape": list(first.shape[1:]), "dtype": first.dtype.name}

    def agree(self, summaries: Sequence[Any]) -> str:
        forms = Counter[str]()
        for summary in summaries:
            try:
                if math.prod((form := _Form.model_validate(summary)).shape) <= _MOST_VALUES:
                    forms[form.model_dump_json()] += 1
            except ValidationError:
                continue
        if not forms:
            raise HealSplitError(
                f"A sample must be a tensor with 1 to 6 axes and at most {_MOST_VALUES:,} values."
            )
        return forms.most_common(1)[0][0]

    def arrange(self, values: Any) -> Any:
        if (own := self.summarize(values, np.arange(1))) != json.loads(self.task.layout):
            raise HealSplitError(f"The samples here are {own}, but the run needs {self.description}.")
        return values
