"""HAM10000 (Tschandl, Rosendahl and Kittler), as Harvard Dataverse and Kaggle distribute it."""

import unicodedata
from pathlib import Path, PureWindowsPath

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.readers.images import IMAGE_SUFFIXES
from healsplit_flwr.data.readers.tables import Row, read_table, row_error
from healsplit_flwr.data.readers.tree import files_below
from healsplit_flwr.data.source import Catalog, Source, data_path, visible
from healsplit_flwr.errors import HealSplitError

_CLASSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
_METADATA = ("ham10000_metadata.csv", "ham10000_metadata.tab", "ham10000_metadata.tsv", "ham10000_metadata")
_EXPECTED = (
    "the folder with HAM10000_metadata (.csv, .tab or no extension) and the unpacked HAM10000_images_part_1 "
    "and _2, from Harvard Dataverse (doi:10.7910/DVN/DBW86T) or Kaggle"
)


def _read(settings: DataSettings, progress: bool) -> Catalog:
    given = data_path(settings, _EXPECTED)
    table = _find_metadata(given) if given.is_dir() else given
    rows = read_table(table, ("lesion_id", "image_id", "dx"), ("dataset",))
    # Rows name the images, so Kaggle's second copy of each folder and Dataverse's masks add nothing.
    files: dict[str, Path] = {}
    for path in files_below(table.parent):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            files.setdefault(path.stem.lower(), path)
    first: dict[str, int] = {}
    for row in rows:
        name = row.cells["image_id"]
        if (line := first.setdefault(_stem(name), row.line)) != row.line:
            raise row_error(table, row.line, f"{name} is also on line {line}. Remove one row")
    if not files.keys() & first.keys():
        raise HealSplitError(f"{table.parent} has none of the images. Set data-dir to {_EXPECTED}.")
    names = [row.cells["image_id"] for row in rows]
    return Catalog(
        images=[files.get(_stem(name)) or table.parent / f"{name}.jpg" for name in names],
        labels=[_folded(row, "dx") for row in rows],
        groups=[_folded(row, "lesion_id") for row in rows],
        sites=[_folded(row, "dataset") for row in rows],
        names=names,
        lines=[row.line for row in rows],
    )


def _stem(image_id: str) -> str:
    """People add the extension, or the folder, for other tools."""
    name = PureWindowsPath(image_id.lower())
    return name.stem if name.suffix in IMAGE_SUFFIXES else name.name


def _folded(row: Row, column: str) -> str:
    return unicodedata.normalize("NFC", row.cells[column].lower())


def _find_metadata(root: Path) -> Path:
    files = {path.name.lower(): path for path in visible(root) if path.is_file()}
    for name in _METADATA:
        if name in files:
            return files[name]
    raise HealSplitError(f"{root} has no HAM10000_metadata file. Set data-dir to {_EXPECTED}.")


HAM10000 = Source(
    "10,015 images of skin lesions from four sites, from your own download",
    _read,
    _CLASSES,
    mean=(0.76, 0.55, 0.57),
    std=(0.14, 0.15, 0.17),
)
