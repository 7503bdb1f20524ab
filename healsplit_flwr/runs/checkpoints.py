"""Checkpoints: one file per round, holding a line of JSON and then safetensors bytes."""

import hashlib
import json
from pathlib import Path
from typing import Any

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs import migrations
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.state import pack, unpack

KEPT = 2


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"

    def save(self, server_round: int, state: dict[str, Any]) -> None:
        """Commit a round. Older checkpoints go only once this one is safely on disk."""
        body = pack(state)
        header = json.dumps(
            {"format": migrations.FORMATS["checkpoint"], "sha256": hashlib.sha256(body).hexdigest()}
        )
        path = self._folder / f"round-{server_round:06}.checkpoint"
        write_atomically(path, header.encode() + b"\n" + body)
        for old in [other for other in self._newest_first() if other <= path][KEPT:]:
            old.unlink()
        for leftover in self._folder.glob(".*.partial"):
            leftover.unlink()

    def latest(self) -> tuple[dict[str, Any] | None, list[str]]:
        """Return the newest whole checkpoint, if any, and a warning for each damaged one after it."""
        warnings: list[str] = []
        for path in self._newest_first():
            try:
                return _read(path), warnings
            except (OSError, ValueError, KeyError, TypeError):
                warnings.append(f"The checkpoint {path} is truncated or damaged.")
        if warnings and path.name != "round-000001.checkpoint":
            raise HealSplitError(" ".join([*warnings, f"To start the run again, remove {self._folder}."]))
        return None, warnings

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("round-*.checkpoint"), reverse=True)


def _read(path: Path) -> dict[str, Any]:
    first_line, _, body = path.read_bytes().partition(b"\n")
    header = json.loads(first_line)
    found = migrations.format_of("checkpoint", header["format"], path)
    if hashlib.sha256(body).hexdigest() != header["sha256"]:
        raise ValueError("the digest differs")
    return migrations.checkpoint(found, unpack(body))
