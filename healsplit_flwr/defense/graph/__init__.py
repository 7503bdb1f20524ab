"""The neighbor graph on smashed data, and each sample's score on it (Eq. 2-5)."""
