"""Which folders of a user's tree are splits, sites and classes."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from healsplit_flwr.data.readers.images import is_image
from healsplit_flwr.data.source import SPLIT_NAMES, first_few, visible
from healsplit_flwr.errors import HealSplitError

EXPECTED = "a folder that holds one folder of images per class, or train/ and test/ that each do"
_STRAY = 5
_DEEPEST = 100
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?:sets?|data|images)?(?![a-z])")


@dataclass
class Tree:
    root: Path
    classes: Collection[str] = ()
    """Known beforehand. A folder of such a name is never taken for anything else."""
    literal: bool = False
    """Every top folder is a class, unless it is named exactly as a split."""
    ignored: list[Path] = field(default_factory=list)
    """The files that were passed over so far."""

    def class_folders(self, *, by_site: bool) -> Iterator[tuple[Path, str, str]]:
        """Each one with its split and its site. Sites may lie above or below the splits."""
        for part, split in self._parts(by_site):
            if not by_site or any(map(_has_images, _folders(part))):
                yield from (
                    (folder if split else self._as_class(folder), split, "") for folder in self._enter(part)
                )
                continue
            for site in self._enter(part):
                inside = self._unwrapped(site)
                for inner, own in (not split and self._splits(inside)) or [(inside, split)]:
                    yield from ((folder, own, name_of(site)) for folder in self._enter(inner))

    def split_within(self, folder: Path, image: Path) -> str:
        """The split of `class/test/1.png`."""
        first, *rest = image.relative_to(folder).parts
        return SPLIT_NAMES.get(first.lower(), "") if rest and not self.literal else ""

    def site_folders(self) -> list[Path]:
        """The folders that look like sites: they hold no images, but folders of the same names."""
        return next(filter(None, (self._sites_in(part) for part, _ in self._parts(False))), [])

    def _as_class(self, folder: Path) -> Path:
        if self.literal or name_of(folder) in self.classes or _has_images(folder):
            return folder
        below = _folders(self._unwrapped(folder))
        holds_splits = any(_split_named(path) and len(_folders(path)) > 1 for path in below)
        if holds_splits or (_split_named(folder) and len(below) > 1):
            raise HealSplitError(
                f"{folder} looks like a whole data set or a split, and not like a class. Set data-dir to it. "
                "If it is a class, set nested-classes to true."
            )
        return folder

    def _parts(self, by_site: bool) -> list[tuple[Path, str]]:
        root = self.root
        for _ in range(_DEEPEST):  # An archive often unpacks into one more folder.
            if splits := self._splits(root):
                return splits
            folders = _folders(root)
            if self.literal or len(folders) != 1 or not self._may_wrap(folders[0], by_site):
                break
            (root,) = self._enter(root)
        return [(root, "")]

    def _may_wrap(self, folder: Path, by_site: bool) -> bool:
        if name_of(folder) in self.classes or _has_images(folder) or not (below := _folders(folder)):
            return False
        return not by_site or not any(_has_images(path) or _split_named(path) for path in below)

    def _splits(self, parent: Path) -> list[tuple[Path, str]]:
        """The split folders and their splits, or nothing if `parent` holds other folders."""
        folders = _folders(parent)
        named = {path: SPLIT_NAMES[path.name.lower()] for path in folders if path.name.lower() in SPLIT_NAMES}
        alike = {
            path: split
            for path in folders
            if (split := _split_named(path)) and name_of(path) not in self.classes and not _has_images(path)
        }
        # Beside other classes, train_station/ is one of them.
        if not self.literal and (len({*(named | alike).values()}) > 1 or len(folders) == 1):
            named |= alike
        # "train" is also a vehicle: a folder is a split only if there are class folders to go with it.
        if not any(map(_folders, named)):
            if len(folders) > 0 and all(map(_split_named, folders)) and (named or self._are_splits(folders)):
                raise HealSplitError(f"{folders[0]} has no class folders. Set data-dir to {EXPECTED}.")
            return []
        if others := [path.name for path in folders if path not in named]:
            raise HealSplitError(
                f"{parent} holds {next(iter(named)).name}/ beside {first_few(others)}, so it is unclear "
                "which folders are classes. Keep only train/, val/ and test/ there, or only class folders."
            )
        return [(self._unwrapped(path), named[path]) for path in self._enter(parent)]

    def _are_splits(self, folders: list[Path]) -> bool:
        known = any(name_of(path) in self.classes for path in folders)
        return not (self.literal or known) and len({*map(_split_named, folders)}) > 1

    def _unwrapped(self, folder: Path) -> Path:
        """From `train/` to `train/train/`."""
        below = [] if self.literal else _folders(folder)
        if len(below) != 1 or name_of(below[0]) in self.classes:
            return folder
        same_split = _split_named(folder) and _split_named(folder) == _split_named(below[0])
        return self._enter(folder)[0] if same_split or folder.name == below[0].name else folder

    def _sites_in(self, part: Path) -> list[Path]:
        folders, inner = _folders(part), Counter[str]()
        for folder in folders:
            if _has_images(folder):
                return []
            # With images right inside train/ and test/, the folder above is a class.
            below = _folders(self._unwrapped(folder))
            inner.update({name_of(p) for p in below if p.name.lower() not in SPLIT_NAMES or _folders(p)})
        return folders if any(count > 1 for count in inner.values()) else []

    def _enter(self, parent: Path) -> list[Path]:
        self.ignored += [path for path in visible(parent) if not path.is_dir()]
        return _folders(parent)


def name_of(folder: Path) -> str:
    """Bytes that are not UTF-8 are spelled out, and accents are spelled as on other systems than macOS."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))


def files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files at any depth in a fixed order, following links unless they lead in a circle."""
    if len(above) > _DEEPEST:
        raise HealSplitError(f"{folder} lies more than {_DEEPEST} folders deep. Move its files up.")
    real = folder.resolve()
    if real not in above:
        for path in visible(folder):
            if path.is_dir():
                yield from files_below(path, above | {real})
            else:
                yield path


def _split_named(folder: Path) -> str:
    """The one split that a name such as `seg_train` or `TestSet` mentions."""
    words = _SPLIT_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower())
    splits = {SPLIT_NAMES[word] for word in words}
    return splits.pop() if len(splits) == 1 else ""


def _folders(parent: Path) -> list[Path]:
    return [path for path in visible(parent) if path.is_dir()]


def _has_images(folder: Path) -> bool:
    """Whether it looks like a class. A stray logo does not make a site one."""
    entries = visible(folder)
    own = sum(is_image(path) and not path.is_dir() for path in entries)
    below = (file for path in entries if path.is_dir() for file in files_below(path))
    return own > 0 and sum(1 for _ in islice(below, _STRAY * own)) < _STRAY * own
