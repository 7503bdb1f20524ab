"""A site's work: its data, its half of the model and, if it is hostile, its attack."""
