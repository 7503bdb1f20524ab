"""Deriving one seed from another. It is here so that reading settings does not import torch."""

import hashlib


def derive_seed(*parts: object) -> int:
    """Hash a parent seed and a purpose into a 63-bit seed."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
