"""HealSplit on plain tensors. docs/method.md explains it."""

from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.defense.pipeline import Defense
from healsplit_flwr.defense.plugins import Detector, Healer

__all__ = ["Defense", "Detector", "Healer", "Healing"]
