"""The one training loop: a client's half against a server half, live or from a record."""
