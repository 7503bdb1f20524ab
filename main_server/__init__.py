"""Entry point of the main server."""
