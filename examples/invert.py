"""An attack of your own.

healsplit run --attack examples/invert.py:Invert+lp --set attack-options.Invert.strength=0.8
"""

from dataclasses import dataclass

from torch import Tensor

from healsplit_flwr.attacks import Attack, AttackContext


@dataclass(kw_only=True)
class Invert(Attack):
    """Blends each image with its negative."""

    strength: float = 1.0

    def inputs(self, images: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        return images.lerp(-images, self.strength), labels
