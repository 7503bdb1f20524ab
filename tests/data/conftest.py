from pathlib import Path

import pytest
from PIL import Image

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.loading import load_dataset


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HEALSPLIT_CACHE", str(folder))
    return folder


@pytest.fixture
def paint(tmp_path):
    """Write an image of one shade, by which a test can recognize it after decoding."""

    def write(name: str, shade: int = 0) -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4), shade).save(path, "PNG")
        return path

    return write


@pytest.fixture
def load():
    def call(dataset: str, data_dir: object = "", **options):
        return load_dataset(DataSettings(dataset=dataset, data_dir=str(data_dir), **options))

    return call
