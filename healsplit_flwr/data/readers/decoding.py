"""From a catalog's images to one memory-mapped array in the task's shape."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image

from healsplit_flwr.data.cache import cached_folder, damaged, fingerprint
from healsplit_flwr.data.readers.images import UnreadableImage, fit_image, read_with_depth
from healsplit_flwr.data.source import Catalog, Loaded, Packed
from healsplit_flwr.support.progress import tracked
from healsplit_flwr.types import Task

_CHUNK = 256
_Result = TypeVar("_Result")


class Decoded(NamedTuple):
    values: Any
    """The readable samples. Images are uint8 (samples, channels, size, size)."""
    causes: dict[int, str]
    """Why each other one is not readable."""
    warnings: tuple[str, ...] = ()


def decode(catalog: Catalog, task: Task, progress: bool) -> Decoded:
    images, count = catalog.images, len(catalog.labels)
    if isinstance(images, Loaded):
        return Decoded(images.values, {})
    shape = (task.channels, task.size, task.size)
    if isinstance(images, Packed) and images.pixels.shape[1:] == shape:
        return Decoded(images.pixels, {})

    def read(index: int) -> tuple[np.ndarray, int] | str:
        if isinstance(images, Packed):
            planes = images.pixels[index]
            image = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
            return fit_image(image, task), 0
        try:
            return read_with_depth(images[index], task)
        except UnreadableImage as error:
            return error.cause

    def fill(folder: Path) -> None:
        causes, examples = {}, dict[int, str]()
        # Plain writes: through a memory map, a full disk would kill the process with a signal.
        with (folder / "pixels.uint8").open("wb") as file:
            for index, result in enumerate(_in_order(read, count, progress)):
                if isinstance(result, str):
                    causes[index] = result
                else:
                    pixels, bits = result
                    file.write(pixels.tobytes())
                    if bits and not isinstance(images, Packed):
                        examples.setdefault(bits, str(images[index]))
        (folder / "unreadable.json").write_text(json.dumps(causes))
        (folder / "depths.json").write_text(json.dumps(examples))

    form = shape, task.interpolation, task.gray_bits
    key = fingerprint([], images.key, form) if isinstance(images, Packed) else fingerprint(images, form)
    entry = cached_folder(key, fill)
    try:
        stored = json.loads((entry / "unreadable.json").read_text())
        causes = {int(index): cause for index, cause in stored.items()}
        if len(causes) == count:  # An empty file cannot be mapped.
            return Decoded(np.empty((0, *shape), np.uint8), causes)
        pixels = np.memmap(entry / "pixels.uint8", np.uint8, "r", shape=(count - len(causes), *shape))
        examples = json.loads((entry / "depths.json").read_text())
    except (OSError, ValueError) as error:
        raise damaged(entry) from error
    return Decoded(pixels, causes, () if task.gray_bits else _depth_warnings(examples))


def _depth_warnings(examples: dict[str, str]) -> tuple[str, ...]:
    """From one file of each depth. A dark image cannot be told from one of a device with fewer bits."""
    if len(examples) < 2:
        return ()
    depths = sorted(examples)
    listed = ", ".join(f"{bits} in {examples[bits]}" for bits in depths)
    return (
        f"The 16-bit images use different numbers of bits, such as {listed}. Each is scaled by its own, as "
        f"suits different devices. If one device made them all, set gray-bits to {depths[-1]}, or the dark "
        "ones come out too bright.",
    )


def _in_order(read: Callable[[int], _Result], count: int, progress: bool) -> Iterator[_Result]:
    """Read on several threads, a chunk at a time so that memory stays bounded."""
    starts = range(0, count, _CHUNK)
    threads = min(8, torch.get_num_threads())
    label = f"Decoding {count:,} images, once"
    with ThreadPoolExecutor(threads) as pool:
        for start in tracked(starts, label, shown=progress):
            chunk = range(start, min(start + _CHUNK, count))
            yield from pool.map(read, chunk) if threads > 1 else map(read, chunk)
