"""The coordinator: a run's plan, its loop over rounds and its measuring, inside the ServerApp."""
