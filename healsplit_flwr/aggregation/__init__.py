"""Combine the updates of a round into one."""
