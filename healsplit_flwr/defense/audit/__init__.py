"""Judging every sample that the clients hold, by heads that never saw it."""
