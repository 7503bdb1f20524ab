"""What the student takes from each teacher (Eq. 11-12 and 14-15)."""

from typing import NamedTuple

from scipy.special import expit
from torch import Tensor
from torch.nn import functional


class TeacherWeights(NamedTuple):
    vanilla: float = 0.5
    debiasing: float = 0.5


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The mean KL divergence from the teacher's softened logits to the student's (Eq. 11-12)."""
    learned, taught = (
        functional.log_softmax(logits / temperature, 1) for logits in (student, teacher.detach())
    )
    return (
        temperature**2
        * functional.kl_div(learned, taught, reduction="sum", log_target=True)
        / max(1, len(student))
    )


def balance_teachers(
    weights: TeacherWeights, vanilla_loss: float, debiasing_loss: float, *, momentum: float, scale: float
) -> TeacherWeights:
    """Move weight to the teacher that the student is further from (Eq. 14-15)."""
    lead = scale * (vanilla_loss - debiasing_loss) / (vanilla_loss + debiasing_loss + 1e-8)
    return TeacherWeights(
        momentum * weights.vanilla + (1 - momentum) * float(expit(lead)),
        momentum * weights.debiasing + (1 - momentum) * float(expit(-lead)),
    )
