"""Writes docs/settings.md from the settings model."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from healsplit_flwr.config.base import Group
from healsplit_flwr.config.groups import (
    AttackSettings,
    Columns,
    DataSettings,
    ModelSettings,
    OddSite,
    TrainingSettings,
)
from healsplit_flwr.config.privacy import Privacy
from healsplit_flwr.config.server import DefenseSettings, DefenseTuning, Limits
from healsplit_flwr.config.settings import FederationSettings, Link, RaySettings, Settings

PAGE = Path(__file__).parents[1] / "docs/settings.md"
_OPENING = """<!-- Written by `make docs` from the docstrings in healsplit_flwr/config. -->
# Settings

Later ones win: a setting's default, `--config FILE.toml`, its flag, and `--set key=value`.
Plain `flwr run` takes the same keys through `--run-config`. Keys take dashes or underscores, and relative
paths start at the working folder. The main server spills to `TMPDIR`, which should be on a disk.
"""
_SECTIONS: dict[str, list[type[Group]]] = {
    "## The run": [FederationSettings, Privacy, Link],
    "## Data": [DataSettings, Columns],
    "## Model and training": [ModelSettings, TrainingSettings],
    "## Attacks": [AttackSettings],
    "## The defense": [DefenseSettings],
    "## Advanced\n\nOne set of these defaults serves every [result](results.md). With many classes,\n"
    "raise `pool-size` and `probe-size`. A deployment reads `limits` from the main server's file.": [
        DefenseTuning,
        Limits,
        RaySettings,
        OddSite,
    ],
}


def page() -> str:
    rows = defaultdict(list)
    for group, row in _rows(Settings(), ""):
        rows[group].append(row)
    parts = [_OPENING]
    for heading, groups in _SECTIONS.items():
        body = "".join(row for group in groups for row in rows[group])
        parts.append(f"{heading}\n\n| Key | Default | Meaning |\n|---|---|---|\n{body}")
    return "\n".join(parts)


def _rows(settings: Group, prefix: str) -> Iterator[tuple[type, str]]:
    """Each setting's row, with the class that declares it."""
    kind = type(settings)
    for name, field in kind.model_fields.items():
        key, value = f"{prefix}{field.alias}", getattr(settings, name)
        if isinstance(value, Group):
            yield from _rows(value, f"{key}.")
            continue
        owner = next(base for base in reversed(kind.mro()) if name in getattr(base, "model_fields", ()))
        default = "" if value in ("", (), {}) else f" `{str(value).lower()}`"
        yield owner, f"| `{key}` |{default} | {field.description} |\n"


if __name__ == "__main__":
    PAGE.write_text(page())
