"""CIFAR-10 (Krizhevsky), from either published archive, packed or not, or from class folders."""

import pickletools
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.builtin.download import download, download_folder
from healsplit_flwr.data.builtin.packed import Arrays, packed_catalog
from healsplit_flwr.data.readers.folder import read_class_folders
from healsplit_flwr.data.readers.tree import Tree
from healsplit_flwr.data.source import SPLIT_NAMES, Catalog, Source, data_path, visible
from healsplit_flwr.errors import HealSplitError

_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_ARCHIVES = [f"cifar-10-{kind}.{suffix}" for kind in ("binary", "python") for suffix in ("tar.gz", "tar")]
_VALUES = 3 * 32 * 32
_EXPECTED = (
    "cifar-10-binary.tar.gz or cifar-10-python.tar.gz, a folder that holds one of them packed or unpacked, "
    "or a folder with train/<class>/ and test/<class>/"
)


def _read(settings: DataSettings, progress: bool) -> Catalog:
    if settings.data_dir:
        root = data_path(settings, _EXPECTED)
    else:
        root = download_folder(settings.dataset)
        if not _find(root):
            from torchvision.datasets import CIFAR10 as published

            mirror = published.url.removesuffix(published.filename)
            download(settings.dataset, [mirror], {published.filename: published.tgz_md5}, progress)
    if files := _find(root):
        return packed_catalog(files, _CLASSES, lambda: _unpack(files))
    if (root / "cifar10").is_dir():  # One data-dir can then serve a grid of several data sets.
        return read_class_folders(Tree(root / "cifar10"))
    if any(path.is_dir() and path.name.lower() in (*SPLIT_NAMES, *_CLASSES) for path in visible(root)):
        return read_class_folders(Tree(root))
    raise HealSplitError(f"{root} holds no complete CIFAR-10. Set data-dir to {_EXPECTED}.")


def _find(root: Path) -> list[Path]:
    """Return the six batch files, or else one archive, or else nothing."""
    for folder in (root / "cifar-10-batches-bin", root / "cifar-10-batches-py", root):
        for suffix in (".bin", ""):
            batches = [folder / (name + suffix) for name in _BATCHES]
            if all(path.is_file() for path in batches):
                return batches
    return [path for path in (root, *(root / name for name in _ARCHIVES)) if path.is_file()][:1]


def _contents(files: list[Path]) -> Iterator[tuple[str, bytes]]:
    if len(files) > 1:
        yield from ((path.name, path.read_bytes()) for path in files)
        return
    # Members are read in memory: nothing from an archive is written under a name that it chose.
    with tarfile.open(files[0], "r|*") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if member.isfile() and name.removesuffix(".bin") in _BATCHES:
                yield name, file.read() if (file := archive.extractfile(member)) else b""


def _unpack(files: list[Path]) -> Arrays:
    batches = {}
    try:
        for name, content in _contents(files):
            try:
                pixels, ids = (_binary_batch if name.endswith(".bin") else _python_batch)(content)
                if not len(ids) or ids.min() < 0 or ids.max() >= len(_CLASSES):
                    raise ValueError("labels should run from 0 to 9")
            except ValueError as error:
                raise ValueError(f"{name} is not a CIFAR-10 batch ({error})") from error
            batches[name.removesuffix(".bin")] = pixels, ids
        if missing := [name for name in _BATCHES if name not in batches]:
            raise ValueError(f"it lacks {', '.join(missing)}")
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        where = files[0] if len(files) == 1 else files[0].parent
        raise HealSplitError(f"Cannot read {where}: {error}. Replace it with a fresh copy.") from error
    images, labels = zip(*(batches[name] for name in _BATCHES), strict=True)
    is_test = np.repeat([name == "test_batch" for name in _BATCHES], [len(ids) for ids in labels])
    return np.concatenate(images).reshape(-1, 3, 32, 32), np.concatenate(labels), is_test


def _binary_batch(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _VALUES)
    return records[:, 1:], records[:, 0]


def _python_batch(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Pick the pixels and labels out of a pickle's literals. Loading a pickle could run any code."""
    key, pixels, ids = b"", b"", []
    column_major = False
    for opcode, value, _ in pickletools.genops(content):
        if isinstance(value, str):
            value = value.encode("latin-1", "replace")  # Python 2 wrote bytes as strings.
        if value in (b"data", b"labels", b"batch_label", b"filenames"):
            key = value
        elif key == b"labels" and opcode.name in ("BININT1", "BININT2", "BININT"):
            ids.append(value)
        elif key == b"data" and not pixels:
            if isinstance(value, bytes) and len(value) >= _VALUES:
                pixels = value
            elif opcode.name in ("NEWTRUE", "NEWFALSE"):
                # NumPy writes an array's memory order just before its bytes.
                column_major = opcode.name == "NEWTRUE"
    values = np.frombuffer(pixels, np.uint8)
    return values.reshape((len(ids), _VALUES), order="F" if column_major else "C"), np.array(ids)


CIFAR10 = Source(
    "60,000 small color photographs, from its archives or class folders, or downloaded",
    _read,
    _CLASSES,
    size=32,
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2470, 0.2435, 0.2616),
)
