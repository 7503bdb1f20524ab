"""The ServerApp."""

from healsplit_flwr.runtime.server_app import app

__all__ = ["app"]
