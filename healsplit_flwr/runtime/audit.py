"""From data to findings, with no run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from healsplit_flwr.config import load_settings
from healsplit_flwr.config.groups import Columns
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import terminal
from healsplit_flwr.runs.findings import audit_summary, findings_cautions, label_scores, underreporting
from healsplit_flwr.runs.folder import Line, RunFolder, fresh_path

if TYPE_CHECKING:
    from healsplit_flwr.data.kinds.table import Frame

ENCODER, IMAGE_SIZE = "facebook/dinov2-small", 98
_PATHS_TRIED = 100
_FEWEST_BESIDE = 4
"""With fewer other columns, a column of texts or of images is the data, and no remark on it."""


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
    from healsplit_flwr.coordinator.reading import describe_reading
    from healsplit_flwr.data.kinds import kind_of
    from healsplit_flwr.data.leaks import copy_warnings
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
    settings = fitted_to_model(load_settings(whole, chosen, {"model": model} if model else {}, *layers))
    loaded = load_dataset(settings.for_clients(), progress) if settings.dataset == "table" else None
    if loaded:
        _require_table(loaded.values)
    start = prepare_model(settings)
    settings = start.settings
    if start.task.kind != "table" and (not start.halves.frozen or len(start.halves.cut_shape) != 1):
        raise HealSplitError(
            f"An audit needs a pretrained encoder, such as {ENCODER}. {settings.model} is none."
        )
    reading = describe_reading(loaded := loaded or load_dataset(settings.for_clients(), progress), start)
    if reading.illegible:
        raise HealSplitError(f"These texts cannot be judged. {' '.join(reading.warnings)}")
    dataset, kind = loaded.for_task(start.task), kind_of(start.task)
    if progress:
        size = f"{len(dataset.labels):,} {kind.description} in {len(start.task.classes):,} classes"
        terminal.say([f"Auditing {size}.", *reading.listing])
    if found:
        names, classes = first_few(folder.name for folder in found), first_few(dataset.task.classes)
        terminal.warn(
            [f"{names} are read as sites, and {classes} as classes. If that is wrong, add --no-sites."]
        )
    terminal.warn([*dataset.notes, *reading.warnings, *copy_warnings(dataset)])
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
        **underreporting(audit.shortfalls, dataset.task.classes),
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
    from healsplit_flwr.data.frames import column_name
    from healsplit_flwr.data.readers.images import is_image
    from healsplit_flwr.data.readers.rows import roles_of, table_files
    from healsplit_flwr.data.readers.tables import SUFFIXES, read_sheet
    from healsplit_flwr.data.readers.tree import files_below
    from healsplit_flwr.data.source import visible

    entries = visible(data) if data.is_dir() else []
    if folders := [path for path in entries if path.is_dir()]:
        images = (path for folder in folders for path in files_below(folder) if is_image(path))
        if not any(path.suffix.lower() in SUFFIXES for path in entries) or any(images):
            return "folder"
    roles, files = roles_of(columns), table_files(data)[0]
    first = max(files, key=lambda file: files[file] == "train")
    cells = read_sheet(first, [roles["label"]]).cells
    found = {*cells} - {*map(column_name, columns.ignore)}
    if "path" in found:
        paths = cells[["path"]].to_numpy().ravel()[:_PATHS_TRIED]
        alone = found - {*roles.values()} == {"path"} and roles["text"] not in found
        if alone or any(is_image(first.parent / str(path)) for path in paths):
            return "manifest"
    return "text" if roles["text"] in found or columns.text != Columns().text else "table"


def _require_table(frame: "Frame") -> None:
    """An audit of the ids and dates beside the real samples would find nothing, and seem to clear them."""
    from healsplit_flwr.data.leaks import is_id, other_kind

    remedies = [remedy for name, values in frame.columns.items() if (remedy := other_kind(name, values))]
    useful = sum(not is_id(name, v) and not other_kind(name, v) for name, v in frame.columns.items())
    if remedies and useful < _FEWEST_BESIDE:
        raise HealSplitError(f"{remedies[0]} To audit only the other columns, name it in columns.ignore.")
    if not useful:
        raise HealSplitError(
            "There is nothing to judge the labels by: each column looks like an id. "
            "For images, name the column of their files path. For texts, name theirs in columns.text."
        )
