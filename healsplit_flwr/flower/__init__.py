"""HealSplit inside a user's own Flower app. docs/api.md is the manual."""

from healsplit_flwr.flower.client import train_half
from healsplit_flwr.flower.strategy import HealSplitStrategy

__all__ = ["HealSplitStrategy", "train_half"]
