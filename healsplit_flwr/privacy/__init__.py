"""Differential privacy: noise and accounting from OpenDP, and a site's ledger. See docs/privacy.md."""
