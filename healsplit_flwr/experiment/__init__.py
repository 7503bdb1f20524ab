"""A run from its settings to its summary, inside the ServerApp."""
