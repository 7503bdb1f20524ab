from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.readers import decoding
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.inspection import inspect_dataset


@pytest.fixture
def afresh(tmp_path, paint):
    """Load as a new process would: `load_dataset` remembers its result."""
    paint("a/1.png", 1)
    paint("b/2.png", 2)
    return lambda seed=0: inspect_dataset(DataSettings(dataset="folder", data_dir=str(tmp_path), seed=seed))


def test_clients_that_start_together_decode_once_and_map_one_file(afresh, monkeypatch):
    read, original = [], decoding.read_with_depth
    monkeypatch.setattr(
        decoding, "read_with_depth", lambda path, task: read.append(path) or original(path, task)
    )
    with ThreadPoolExecutor(4) as pool:
        pixels = [found.dataset.values for found in pool.map(afresh, range(4))]
    assert len(read) == 2
    assert all(isinstance(array, np.memmap) and not array.flags.writeable for array in pixels)
    assert len({array.filename for array in pixels}) == 1


def test_a_repaired_file_is_read_again(afresh, tmp_path, paint):
    (tmp_path / "b/2.png").write_text("oops")
    assert len(afresh().unreadable) == 1
    paint("b/2.png", 9)
    assert afresh().dataset.values[:, 0, 0, 0].tolist() == [1, 9]


def test_running_out_of_memory_is_not_remembered_as_a_bad_file(afresh, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Image, "open", exhausted)
        afresh()
    assert afresh().dataset.values[:, 0, 0, 0].tolist() == [1, 2]


def test_a_damaged_entry_is_named(afresh, cache):
    afresh()
    next(cache.rglob("pixels.uint8")).write_bytes(b"short")
    with pytest.raises(HealSplitError, match="is damaged"):
        afresh()


def test_an_unwritable_cache_names_the_variable(afresh, cache):
    cache.rmdir()
    cache.touch()
    with pytest.raises(HealSplitError, match="Set HEALSPLIT_CACHE"):
        afresh()
