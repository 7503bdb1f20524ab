"""Starting `flwr run` privately, and cleaning up after it."""
