"""From data to findings, with no run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from healsplit_flwr.config import load_settings
from healsplit_flwr.config.groups import Columns
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import terminal
from healsplit_flwr.runs.findings import audit_summary, findings_cautions, label_scores
from healsplit_flwr.runs.folder import Line, RunFolder, fresh_path

ENCODER, IMAGE_SIZE = "facebook/dinov2-small", 98


def audit_data(
    data: Path,
    layers: Sequence[Mapping[str, Any]],
    *,
    out: Path | None,
    model: str | None,
    image_size: int | None,
    sites: bool,
    progress: bool,
) -> tuple[Path, Line]:
    """Return the folder that holds `findings/`, and what a run's summary would say of them."""
    from healsplit_flwr.auditing.files import write_findings
    from healsplit_flwr.auditing.local import audit_dataset
    from healsplit_flwr.coordinator.model import fitted_to_model, prepare_model
    from healsplit_flwr.data.loading import forget_datasets, load_dataset
    from healsplit_flwr.data.readers.tree import Tree
    from healsplit_flwr.data.source import first_few
    from healsplit_flwr.support.issues import ISSUES

    data, folder = data.expanduser(), fresh_path(str(out or ""))
    if not data.exists():
        raise HealSplitError(f"{data} does not exist. Give a folder of class folders, or a file.")
    forget_datasets()
    whole = {
        "data-dir": str(data),
        "device": "auto",
        "skip-unreadable": True,
        "correct-test": True,
        "test-ratio": 0,
        "validation-ratio": 0,
    }
    chosen: Line = {
        "dataset": _recognize(data, load_settings(*layers).columns),
        "clients": 1,
        "root-samples": 0,
    }
    alike = Tree(data).site_folders() if chosen["dataset"] == "folder" else []
    found = alike if sites else []
    if chosen["dataset"] in ("folder", "manifest"):
        chosen |= {"model": ENCODER, "image-size": image_size or (0 if model else IMAGE_SIZE)}
        chosen |= {"partition": "site"} if found else {"nested-classes": bool(alike)}
    start = prepare_model(
        fitted_to_model(load_settings(whole, chosen, {"model": model} if model else {}, *layers))
    )
    settings = start.settings
    if start.task.kind != "table" and (not start.halves.frozen or len(start.halves.cut_shape) != 1):
        raise HealSplitError(
            f"An audit needs a pretrained encoder, such as {ENCODER}. {settings.model} is none."
        )
    dataset = load_dataset(settings.for_clients(), progress).for_task(start.task)
    if found:
        names, classes = first_few(folder.name for folder in found), first_few(dataset.task.classes)
        terminal.warn(
            [f"{names} are read as sites, and {classes} as classes. If that is wrong, add --no-sites."]
        )
    terminal.warn(dataset.notes)
    terminal.warn(f"Not audited: {problem}" for problem in dataset.skipped)
    sheets, audit = audit_dataset(dataset, start.halves.frozen, settings, progress=progress)
    summary = {
        **audit_summary(
            {
                s.site: (len(s.samples), s.findings.issues.bincount(minlength=len(ISSUES)).tolist())
                for s in sheets
            },
            audit.rates,
            [[dataset.task.classes[label] for label in pair] for pair in audit.synonyms],
        ),
        "withheld": False,
        "files": write_findings(sheets, folder),
        "scores": None if dataset.true_labels is None else label_scores(sheet.tally() for sheet in sheets),
        "missing": {},
    }
    RunFolder(folder).write_json("audit.json", {"format": 1, **summary})
    terminal.warn(findings_cautions(summary))
    return folder, summary


def _recognize(data: Path, columns: Columns) -> str:
    """By its columns, a file lists images, holds texts or is a table."""
    from healsplit_flwr.data.readers.records import read_records, record_files
    from healsplit_flwr.data.readers.rows import roles_of
    from healsplit_flwr.data.source import visible

    if data.is_dir() and any(path.is_dir() for path in visible(data)):
        return "folder"
    roles = roles_of(columns)
    found = read_records(record_files(data)[0][0], [roles["label"]], fewest=1).columns
    return "manifest" if "path" in found else "text" if roles["text"] in found else "table"
