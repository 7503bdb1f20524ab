"""From a catalog's images to one memory-mapped array in the task's shape."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from healsplit_flwr.data.cache import cached_folder, damaged, fingerprint
from healsplit_flwr.data.readers.images import UnreadableImage, fit_image, read_image
from healsplit_flwr.data.source import Catalog, Loaded, Packed
from healsplit_flwr.support.progress import tracked
from healsplit_flwr.types import Task

_CHUNK = 256


def decode(catalog: Catalog, task: Task, progress: bool) -> tuple[Any, dict[int, str]]:
    """Return the readable images, uint8 (samples, channels, size, size), and why each other one is not."""
    images, count = catalog.images, len(catalog.labels)
    if isinstance(images, Loaded):
        return images.values, {}
    shape = (task.channels, task.size, task.size)
    if isinstance(images, Packed) and images.pixels.shape[1:] == shape:
        return images.pixels, {}

    def read(index: int) -> np.ndarray | str:
        if isinstance(images, Packed):
            planes = images.pixels[index]
            image = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
            return fit_image(image, task)
        try:
            return read_image(images[index], task).numpy()
        except UnreadableImage as error:
            return error.cause

    def fill(folder: Path) -> None:
        causes = {}
        # Plain writes: through a memory map, a full disk would kill the process with a signal.
        with (folder / "pixels.uint8").open("wb") as file:
            for index, result in enumerate(_in_order(read, count, progress)):
                if isinstance(result, str):
                    causes[index] = result
                else:
                    file.write(result.tobytes())
        (folder / "unreadable.json").write_text(json.dumps(causes))

    form = shape, task.interpolation
    key = fingerprint([], images.key, form) if isinstance(images, Packed) else fingerprint(images, form)
    entry = cached_folder(key, fill)
    try:
        stored = json.loads((entry / "unreadable.json").read_text())
        causes = {int(index): cause for index, cause in stored.items()}
        if len(causes) == count:  # An empty file cannot be mapped.
            return np.empty((0, *shape), np.uint8), causes
        return np.memmap(entry / "pixels.uint8", np.uint8, "r", shape=(count - len(causes), *shape)), causes
    except (OSError, ValueError) as error:
        raise damaged(entry) from error


def _in_order(
    read: Callable[[int], np.ndarray | str], count: int, progress: bool
) -> Iterator[np.ndarray | str]:
    """Read on several threads, a chunk at a time so that memory stays bounded."""
    starts = range(0, count, _CHUNK)
    threads = min(8, torch.get_num_threads())
    label = f"Decoding {count:,} images, once"
    with ThreadPoolExecutor(threads) as pool:
        for start in tracked(starts, label, shown=progress):
            chunk = range(start, min(start + _CHUNK, count))
            yield from pool.map(read, chunk) if threads > 1 else map(read, chunk)
