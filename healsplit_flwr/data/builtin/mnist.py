"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Zalando Research), from their IDX files."""

import gzip
import math
import struct
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.builtin.download import download, download_folder
from healsplit_flwr.data.builtin.packed import Arrays, packed_catalog
from healsplit_flwr.data.source import Catalog, Source, data_path, visible
from healsplit_flwr.errors import HealSplitError

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_DIGITS = tuple("0123456789")
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def _read(torchvision_name: str, classes: tuple[str, ...], settings: DataSettings, progress: bool) -> Catalog:
    expected = f"a folder with {', '.join(_FILES)} (gzipped or not), in it or in {torchvision_name}/raw"
    if settings.data_dir:
        root = data_path(settings, expected)
    else:
        root = download_folder(settings.dataset)
        if len(_find(root, torchvision_name)) < len(_FILES):
            from torchvision import datasets

            published = getattr(datasets, torchvision_name)
            download(settings.dataset, published.mirrors, dict(published.resources), progress)
    found = _find(root, torchvision_name)
    if missing := [name for name in _FILES if name not in found]:
        raise HealSplitError(f"{root} lacks {', '.join(missing)}. Set data-dir to {expected}.")
    files = [found[name] for name in _FILES]
    return packed_catalog(files, classes, lambda: _unpack(files))


def _find(root: Path, torchvision_name: str) -> dict[str, Path]:
    """Return the IDX files of the folder that has most of them. Folders are never mixed."""
    candidates: list[dict[str, Path]] = [{}]
    for folder in filter(Path.is_dir, (root / torchvision_name / "raw", root / "raw", root)):
        # Some unpackers write "train-images.idx3-ubyte".
        names = {
            path.name.lower().removesuffix(".gz").replace(".", "-"): path
            for path in visible(folder)
            if path.is_file()
        }
        candidates.append({name: names[name] for name in _FILES if name in names})
    return max(candidates, key=len)


def _unpack(files: list[Path]) -> Arrays:
    images = [_read_idx(path, (28, 28)) for path in files[::2]]
    labels = [_read_idx(path, ()) for path in files[1::2]]
    for pixels, ids, path in zip(images, labels, files[1::2], strict=True):
        if len(pixels) != len(ids) or ids.max(initial=0) > 9:
            raise HealSplitError(
                f"{path} should hold one label from 0 to 9 for each of {len(pixels):,} images. "
                "Take all four files from the same data set."
            )
    is_test = np.repeat([False, True], [len(ids) for ids in labels])
    return np.concatenate(images)[:, None], np.concatenate(labels), is_test


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    try:
        content = path.read_bytes()
        # By content, since browsers unpack a download and keep its ".gz".
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        header = struct.Struct(f">{len(item_shape) + 2}I")
        magic, *shape = header.unpack_from(content)
        if magic != 0x800 + len(shape) or tuple(shape[1:]) != item_shape:
            raise ValueError(f"it is not an IDX file of {'28 x 28 images' if item_shape else 'labels'}")
        if len(content) != header.size + math.prod(shape):
            raise ValueError("its length does not match its header")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise HealSplitError(f"Cannot read {path}: {error}. Replace it with a fresh copy.") from error
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)


MNIST = Source(
    "70,000 handwritten digits, from IDX files or downloaded",
    partial(_read, "MNIST", _DIGITS),
    _DIGITS,
    size=28,
    mean=(0.1307,),
    std=(0.3081,),
)
FASHION_MNIST = Source(
    "70,000 pictures of clothes, from IDX files or downloaded",
    partial(_read, "FashionMNIST", _CLOTHES),
    _CLOTHES,
    size=28,
    mean=(0.2860,),
    std=(0.3530,),
)
