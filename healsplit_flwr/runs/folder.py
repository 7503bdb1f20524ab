"""The run folder. This module imports no torch, so that watching a run costs nothing."""

import json
import platform
import secrets
import shlex
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.sources import read_toml
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs import migrations
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.locks import holding
from healsplit_flwr.support.paths import user_path

METRICS, VERDICTS, SNAPSHOT = "metrics.jsonl", "verdicts.jsonl", "snapshot.json"
MODEL, BEST, SCORES = "model.safetensors", "best.safetensors", "scores.json"
LEDGER, BEST_SCORES, THRESHOLD = "samples.json", "best-scores.json", "threshold.json"
_PACKAGES = "healsplit-flwr flwr ray torch torchvision numpy scipy grpcio timm transformers"

Line = dict[str, Any]


class FolderBusy(HealSplitError):
    """Another process is writing to the run folder."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def fresh_path(out: str) -> Path:
    """Where a new run or sweep goes. Refuses a path that holds anything."""
    path = user_path(out or f"runs/{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}").resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        advice = (
            f", or continue that run with: {resume_command(path)}" if (path / "run.json").exists() else "."
        )
        raise HealSplitError(f"{path} exists and is never overwritten. Choose another --out{advice}")
    return path


def resume_command(run: Path, deployment: Path | None = None) -> str:
    """It must end its line, so that it can be pasted."""
    sites = ["--deployment", str(deployment.resolve())] if deployment else []
    return shlex.join(["healsplit", "run", "--resume", str(run), *sites])


def best_file(run: Path) -> Path:
    if (run / MODEL).exists() and not (run / BEST).exists():
        raise HealSplitError(
            f"{run} kept no best round. That needs validation samples: see validation-ratio."
        )
    return run / BEST


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, settings: Settings, *, deployed: bool = False) -> "RunFolder":
        folder = cls(fresh_path(settings.out))
        versions = {d.name: d.version for d in metadata.distributions() if d.name in _PACKAGES.split()}
        header = {"format": migrations.FORMATS["run"], "created": now(), "deployed": deployed}
        header["id"] = secrets.token_hex(16)
        header["versions"] = {"python": platform.python_version(), **dict(sorted(versions.items()))}
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            # Of two runs that race for the folder, one fails here.
            with (folder.path / "settings.toml").open("xb") as file:
                tomli_w.dump(settings.model_dump(exclude={"out"}), file)
        except OSError as error:
            raise HealSplitError(f"Cannot create a run in {folder.path}: {error.strerror}.") from error
        folder.write_json("run.json", header)
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        folder = cls(path.expanduser().resolve())
        if (header := folder.read_json("run.json")) is None:
            raise HealSplitError(f"{folder.path} is not a run folder: it has no run.json.")
        migrations.format_of("run", header.get("format"), folder.path)
        return folder

    @property
    def deployed(self) -> bool:
        return bool((self.read_json("run.json") or {})["deployed"])

    @property
    def id(self) -> str:
        """By this a site tells a resumed run from a new one."""
        return migrations.run_id(self.read_json("run.json") or {})

    @property
    def ranks_by_loss(self) -> bool:
        return migrations.ranks_by_loss(self._format)

    @property
    def _format(self) -> int:
        return int((self.read_json("run.json") or {}).get("format", migrations.FORMATS["run"]))

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    def failure(self) -> str:
        """The last line of the error that ended the run, if one did."""
        return self.error_file.read_text().strip().rpartition("\n")[2] if self.error_file.exists() else ""

    def settings(self) -> Settings:
        implied = migrations.implied_settings(self._format)
        return load_settings(implied, read_toml(self.path / "settings.toml"), {"out": str(self.path)})

    def summary(self) -> Line | None:
        """None until the run has finished."""
        return (stored := self.read_json("summary.json")) and migrations.summary(self._format, stored)

    def is_finished(self, rounds: int | None = None) -> bool:
        """Whether it has played `rounds`, or the number in its settings file, and has its summary."""
        return bool((summary := self.summary()) and summary["rounds"] >= (rounds or self.settings().rounds))

    def extend(self, rounds: int | None = None) -> None:
        """Reopen the run up to `rounds`, or up to the number in its settings file. Hold its lock for this."""
        stored, done = self.settings().rounds, len(self.lines(METRICS))
        if rounds is not None and rounds != stored:
            if rounds < done:
                raise HealSplitError(
                    f"{self.path} has played {done} rounds. rounds counts those too: raise it."
                )
            values = read_toml(self.path / "settings.toml") | {"rounds": rounds}
            write_atomically(self.path / "settings.toml", tomli_w.dumps(values).encode())
        if self.summary() and not self.is_finished():
            if not any(self.path.glob("checkpoints/*.checkpoint")):
                raise HealSplitError(
                    f"{self.path} has no checkpoint left. Use it as start-from in a new run."
                )
            (self.path / "summary.json").unlink()

    def read_json(self, name: str) -> Line | None:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, TypeError, ValueError) as error:
            raise HealSplitError(f"Cannot read {self.path / name}: {error}") from error

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())

    def lines(self, name: str) -> list[Line]:
        """A log's complete lines. A crash, or a writer at work, can leave the last one unfinished."""
        found = self._format
        return [migrations.log_line(found, line) for line in self._stored_lines(name)]

    def _stored_lines(self, name: str) -> list[Line]:
        path = self.path / name
        try:
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
        except ValueError as error:
            raise HealSplitError(f"{path} is damaged: {error}") from error

    def append(self, name: str, lines: Sequence[Line]) -> None:
        try:
            with (self.path / name).open("ab") as file:
                file.write(_encoded(lines))
        except OSError as error:
            raise HealSplitError(f"Cannot write {self.path / name}: {error.strerror}.") from error

    def rewind(self, name: str, last_round: int, lines: Sequence[Line]) -> None:
        """Make a log end with `lines`, those of the round that is being resumed from."""
        earlier = [line for line in self._stored_lines(name) if line["round"] < last_round]
        write_atomically(self.path / name, _encoded([*earlier, *lines]))

    def locked(self, wait: float = 0) -> AbstractContextManager[None]:
        """One writer at a time."""
        refusal = FolderBusy(f"Another process is still running {self.path}.")
        return holding(self.path, wait=wait, refusal=refusal)

    @contextmanager
    def working(self, wait: float = 5) -> Iterator[None]:
        """Hold the folder, and leave the cause of a failure in it: Flower reports none to its caller."""
        with self.locked(wait):
            self.error_file.unlink(missing_ok=True)
            try:
                yield
            except Exception as error:
                with suppress(OSError):  # The cause may be a full disk.
                    self.error_file.write_text(
                        f"{error}\n" if isinstance(error, HealSplitError) else traceback.format_exc()
                    )
                raise


def _encoded(lines: Sequence[Line]) -> bytes:
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines).encode()
