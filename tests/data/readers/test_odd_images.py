"""Sound files that a reader could refuse or misread."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from healsplit_flwr.data.readers.images import read_image
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

TASK = Task(("a", "b"), 1, 28, (0.0,), (1.0,))
PIXELS = (np.arange(28 * 56).reshape(28, 56) * 7 % 256).astype(np.uint8)
PICTURE = Image.fromarray(PIXELS)


@pytest.fixture
def read(tmp_path):
    def call(image, name="plain.png", **options):
        image.save(tmp_path / name, **options)
        return read_image(tmp_path / name, TASK).numpy().astype(int)

    return call


@pytest.mark.parametrize("name", ["turned.png", "turned.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_read_upright(read, name, orientation):
    marked = PICTURE.copy()
    marked.getexif()[274] = orientation
    assert (read(PICTURE, name, exif=marked.getexif()) == read(ImageOps.exif_transpose(marked))).all()


def test_odd_metadata_changes_nothing(read):
    assert (read(PICTURE, "a.png", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f") == read(PICTURE)).all()
    assert (read(PICTURE, "b.png", icc_profile=bytes(3 * 2**20)) == read(PICTURE)).all()


def test_a_deep_tiff_whose_zero_is_white_is_not_a_negative(read, tmp_path):
    deep = Image.fromarray(PIXELS.astype(np.uint16) * 257)
    expected = 255 - read(deep, "deep.tif")
    black, white = (bytes([6, 1, 3, 0, 1, 0, 0, 0, value]) for value in (1, 0))  # The tag 262.
    (tmp_path / "white.tif").write_bytes((tmp_path / "deep.tif").read_bytes().replace(black, white, 1))
    assert np.abs(read_image(tmp_path / "white.tif", TASK).numpy() - expected).max() <= 1


def test_a_thin_image_is_refused_before_it_is_decoded(read):
    with pytest.raises(HealSplitError, match="a side"):
        read(Image.new("1", (1, 2_000_000)))
