"""The ClientApp."""

from healsplit_flwr.apps.client import app

__all__ = ["app"]
