"""Networks, cut into a client half and a server half."""

from healsplit_flwr.models.base import Halves
from healsplit_flwr.models.build import MODELS, build_halves

__all__ = ["MODELS", "Halves", "build_halves"]
