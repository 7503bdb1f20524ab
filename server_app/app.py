"""The ServerApp."""

from healsplit_flwr.apps.server import app

__all__ = ["app"]
