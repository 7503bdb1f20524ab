"""Flower strategies that govern both halves of a split model."""

from healsplit_flwr.strategy.base import SplitStrategy
from healsplit_flwr.strategy.federation import Federation
from healsplit_flwr.strategy.healsplit import HealSplit

__all__ = ["Federation", "HealSplit", "SplitStrategy"]
