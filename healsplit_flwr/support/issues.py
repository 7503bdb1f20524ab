"""What can be wrong with a sample."""

ISSUES = ("corrupt", "outlier", "label", "duplicate")
"""A sample is reported under the first that applies."""
