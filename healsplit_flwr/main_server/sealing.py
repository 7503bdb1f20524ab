"""The coordinator stores the main server's state, and must not read what it says of single samples."""

import hashlib
import logging
import secrets
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from healsplit_flwr.support.state import pack, unpack

log = logging.getLogger(__name__)
_SEALED, _NONCE = "sealed", 12
_BY_SITE = ("rounds", "excess", "trust", "screened", "clashes")
"""What the history says of whole sites. It stays readable, and so outlives the secret."""


class Seal:
    """A simulation has no secret, and its ServerApp holds all the data anyway."""

    def __init__(self, secret: str) -> None:
        self._cipher = AESGCM(hashlib.sha256(f"seal {secret}".encode()).digest()) if secret else None

    def __bool__(self) -> bool:
        return self._cipher is not None

    def close(self, state: Any, *, history: bool) -> Any:
        if not self._cipher:
            return state
        nonce = secrets.token_bytes(_NONCE)
        sealed = np.frombuffer(nonce + self._cipher.encrypt(nonce, pack(state), None), np.uint8)
        return {_SEALED: sealed} | (_by_site(state) if history else {})

    def open(self, state: Any, fresh: Any) -> Any:
        """If the secret has been replaced, what was sealed starts `fresh`, and is learned again."""
        if _SEALED not in state:
            return state
        sealed = state[_SEALED].tobytes()
        try:
            if self._cipher:
                return unpack(self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None))
        except InvalidTag:
            log.warning("the checkpoint was sealed under another seed, so its corrections are learned again")
        return fresh | {key: value for key, value in state.items() if key != _SEALED}


def _by_site(history: dict[str, Any]) -> dict[str, Any]:
    return {key: history[key] for key in _BY_SITE} | {
        "labels": history["labels"] | {"soft_labels": {}, "basis": ""}
    }
