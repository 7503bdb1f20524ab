"""The ClientApp."""

from healsplit_flwr.runtime.client_app import app

__all__ = ["app"]
