"""The task's loss. Training, the defense, the attacks and the benchmark all use this one."""

from torch import Tensor
from torch.nn import functional


def task_loss(logits: Tensor, targets: Tensor, *, per_sample: bool = False) -> Tensor:
    """The mean cross-entropy. `targets` are labels (samples,) or weights (samples, classes)."""
    return functional.cross_entropy(logits, targets, reduction="none" if per_sample else "mean")
