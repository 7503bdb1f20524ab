"""HealSplit on plain tensors. docs/method.md explains it."""

from healsplit_flwr.defense.round import Defense, Healing

__all__ = ["Defense", "Healing"]
