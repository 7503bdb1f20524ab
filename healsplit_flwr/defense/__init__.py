"""HealSplit on plain tensors. docs/method.md explains it."""

from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.defense.plugins import Detector, Healer
from healsplit_flwr.defense.round import Defense

__all__ = ["Defense", "Detector", "Healer", "Healing"]
