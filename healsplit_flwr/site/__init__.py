"""A site's work, and every path by which something leaves it."""
