"""Generating substitutes for poisoned samples (Eq. 6)."""
