"""A user's images in one folder per class, with or without sites, train/ and test/ above those."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.dicom import patients
from healsplit_flwr.data.images import is_image
from healsplit_flwr.data.source import SPLIT_NAMES, Catalog, Source, data_path, first_few, visible
from healsplit_flwr.errors import HealSplitError

_EXPECTED = "a folder that holds one folder of images per class, or train/ and test/ that each do"
_STRAY = 5


def read_class_folders(root: Path, *, by_site: bool = False) -> Catalog:
    images, labels, splits, sites, classes = [], [], [], [], set()
    ignored: list[Path] = []
    for part, split, site in _parts(root, ignored, by_site):
        for folder in _folders(part, ignored):
            classes.add(label := _name(folder))
            for path in files_below(folder):
                if is_image(path):
                    images.append(path)
                    labels.append(label)
                    splits.append(split)
                    sites.append(site)
                else:
                    ignored.append(path)
    names = first_few(path.relative_to(root) for path in ignored)
    warnings = [f"Left out, as not an image in a class folder: {names}."] if ignored else []
    if not images:
        raise HealSplitError(
            " ".join([f"{root} has no class folders with images. Set data-dir to {_EXPECTED}.", *warnings])
        )
    groups = patients(images)
    if torn := len({pair for pair in zip(groups, splits, strict=True) if pair[0]}) - len(set(groups) - {""}):
        warnings.append(f"{torn:,} patients lie in more than one split, which flatters the test score.")
    return Catalog(
        images,
        labels,
        [split or "train" for split in splits] if any(splits) else (),
        groups=groups,
        sites=sites if by_site else (),
        names=[path.relative_to(root).as_posix() for path in images],
        declared_classes=sorted(classes),
        warnings=warnings,
    )


def site_folders(root: Path) -> list[Path]:
    """The folders that look like sites: they hold no images of their own, but folders of the same names."""
    for part, _ in _split_folders(root, []) or [(root, "")]:
        if folders := _sites_in(part):
            return folders
    return []


def _sites_in(part: Path) -> list[Path]:
    folders, inner = _folders(part, []), Counter[str]()
    for folder in folders:
        if _has_images(folder):
            return []
        below = _folders(folder, [])
        # With images right inside train/ and test/, the folder above is a class.
        inner.update(
            {_name(path) for path in below if path.name.lower() not in SPLIT_NAMES or _folders(path, [])}
        )
    return folders if any(count > 1 for count in inner.values()) else []


def _parts(root: Path, ignored: list[Path], by_site: bool) -> Iterator[tuple[Path, str, str]]:
    """Each folder of class folders, with its split and its site. Sites may lie above or below the splits."""
    for part, split in _split_folders(root, ignored) or [(root, "")]:
        if not by_site or any(map(_has_images, _folders(part, []))):
            yield part, split, ""
            continue
        for site in _folders(part, ignored):
            for inner, own in (not split and _split_folders(site, ignored)) or [(site, split)]:
                yield inner, own, _name(site)


def _folders(parent: Path, ignored: list[Path]) -> list[Path]:
    entries = visible(parent)
    ignored += [path for path in entries if not path.is_dir()]
    return [path for path in entries if path.is_dir()]


def _has_images(folder: Path) -> bool:
    """Whether it looks like a class. A stray logo does not make a site one."""
    entries = visible(folder)
    own = sum(is_image(path) and not path.is_dir() for path in entries)
    below = (file for path in entries if path.is_dir() for file in files_below(path))
    return own > 0 and sum(1 for _ in islice(below, _STRAY * own)) < _STRAY * own


def _name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)  # macOS spells accents differently from other systems.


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
    by_site = settings.partition == "site"
    sites = [] if by_site or settings.nested_classes else site_folders(root)
    if sites and not {_name(site) for site in sites} <= set(settings.classes):
        raise HealSplitError(
            f"The folders {first_few(site.name for site in sites)} in {root} hold folders of the same names, "
            "so they look like sites. If they are, set partition to site. If they are the classes, set "
            "nested-classes to true."
        )
    return read_class_folders(root, by_site=by_site)


FOLDER = Source("Your images, in one folder per class", _read)
