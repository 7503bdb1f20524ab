"""Deriving one seed from another. Unlike `seeds` it imports no torch, so that settings can use it."""

import hashlib


def derive_seed(*parts: object) -> int:
    """Hash a parent seed and a purpose into a 63-bit seed."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
