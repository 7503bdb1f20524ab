"""Experiment grids for `healsplit sweep`."""
