"""Findings where the samples have names: a site's table and page."""
