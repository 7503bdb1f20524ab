"""A site's log of everything that has left it: one line of JSON for each message, written before it goes."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from healsplit_flwr.errors import HealSplitError, printable

LOG = "releases.jsonl"
MAIN_SERVER, COORDINATOR = "main server", "coordinator"
OTHER = "framing and counts"
"""Whatever bytes of a message are not its tensors' values."""


def append(folder: Path, entry: Mapping[str, Any], *, flush: bool) -> None:
    """A line survives a killed process at once, and a power cut after the next `flush`."""
    line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), **entry}).encode() + b"\n"
    try:
        with (folder / LOG).open("a+b", buffering=0) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # A full disk tore the last line.
                line = b"\n" + line
            if file.write(line) != len(line):
                raise OSError(0, "the disk is full")
            if flush:
                os.fsync(file.fileno())
    except OSError as error:
        raise HealSplitError(
            f"This site cannot write its {LOG}, so it sends nothing: {error.strerror}."
        ) from None


def read(folder: Path) -> Iterator[dict[str, Any]]:
    """A torn line is left out. Its message was never sent."""
    with suppress(FileNotFoundError), (folder / LOG).open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)


def totals(entries: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Add the lines up by run, model and recipient."""
    runs: dict[str, list[Mapping[str, Any]]] = {}
    for entry in entries:
        runs.setdefault(entry["run"], []).append(entry)
    if not runs:
        yield "Nothing has left this site."
    for run, lines in runs.items():
        models = dict.fromkeys(f"{e['model']} {e['cut']}".strip() for e in lines if "model" in e)
        yield printable(f"Run {run}, from {lines[0]['time']} to {lines[-1]['time']}: {', '.join(models)}")
        sent = Counter[tuple[str, str]]()
        for entry in lines:
            sent.update({(entry["to"], what): size for what, size in entry["bytes"].items()})
        yield from (f"  To the {to}: {what}, {size:,} bytes" for (to, what), size in sorted(sent.items()))
        for what, line in dict.fromkeys((e["refused"], e["line"]) for e in lines if "refused" in e):
            yield printable(f"  Refused {what}. This line would allow it: {line}")
