"""Data sets, their splits, and their partition among clients. docs/data.md is the manual."""
