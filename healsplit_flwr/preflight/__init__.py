"""What `healsplit check` and a run verify before training."""
