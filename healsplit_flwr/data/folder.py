"""A user's images in one folder per class, with or without train/ and test/ above those."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.images import IMAGE_SUFFIXES
from healsplit_flwr.data.source import SPLIT_NAMES, Catalog, Source, data_path, first_few, visible
from healsplit_flwr.errors import HealSplitError

_EXPECTED = "a folder that holds one folder of images per class, or train/ and test/ that each do"


def read_class_folders(root: Path) -> Catalog:
    images, labels, splits, classes = [], [], [], set()
    ignored: list[Path] = []
    parts = _split_folders(root, ignored)
    for part, split in parts or [(root, "")]:
        for folder in visible(part):
            if not folder.is_dir():
                ignored.append(folder)
                continue
            # macOS spells accents in file names differently from other systems.
            label = unicodedata.normalize("NFC", folder.name)
            classes.add(label)
            for path in files_below(folder):
                if path.suffix.lower() in IMAGE_SUFFIXES:
                    images.append(path)
                    labels.append(label)
                    splits.append(split)
                else:
                    ignored.append(path)
    names = first_few(path.relative_to(root) for path in ignored)
    warnings = [f"Left out, as not an image in a class folder: {names}."] if ignored else []
    if not images:
        raise HealSplitError(
            " ".join([f"{root} has no class folders with images. Set data-dir to {_EXPECTED}.", *warnings])
        )
    return Catalog(
        images, labels, splits if parts else (), declared_classes=sorted(classes), warnings=warnings
    )


def files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files at any depth in a fixed order, following links unless they lead in a circle."""
    real = folder.resolve()
    if real not in above:
        for path in visible(folder):
            if path.is_dir():
                yield from files_below(path, above | {real})
            else:
                yield path


def _split_folders(root: Path, ignored: list[Path]) -> list[tuple[Path, str]]:
    """Return the split folders and their splits, or nothing if `root` holds class folders."""
    entries = visible(root)
    folders = [path for path in entries if path.is_dir()]
    named = [path for path in folders if path.name.lower() in SPLIT_NAMES]
    # "train" is also a vehicle: a folder is a split only if there are class folders to go with it.
    if not any(path.is_dir() for folder in named for path in visible(folder)):
        if len(named) == len(folders) > 0:
            raise HealSplitError(f"{named[0]} has no class folders. Set data-dir to {_EXPECTED}.")
        return []
    if others := [path.name for path in folders if path not in named]:
        raise HealSplitError(
            f"{root} holds {named[0].name}/ beside {first_few(others)}, so it is unclear which folders are "
            "classes. Keep only train/, val/ and test/ there, or only class folders."
        )
    ignored += [path for path in entries if path not in folders]
    return [(path, SPLIT_NAMES[path.name.lower()]) for path in named]


def _read(settings: DataSettings, progress: bool) -> Catalog:
    root = data_path(settings, _EXPECTED)
    if not root.is_dir():
        raise HealSplitError(
            f"{root} is a file. Set data-dir to {_EXPECTED}; for a CSV file, set dataset to manifest."
        )
    return read_class_folders(root)


FOLDER = Source("Your images, in one folder per class", _read)
