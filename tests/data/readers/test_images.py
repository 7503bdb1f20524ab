import numpy as np
import pytest
import torch
from PIL import Image

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.readers.images import MAX_PIXELS, UnreadableImage, read_image
from healsplit_flwr.types import Task

COLOR = Task(("a", "b"), 3, 28, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25))
GRAY = Task(("a", "b"), 1, 28, (0.5,), (0.25,))


def palette():
    image = Image.new("P", (9, 9), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "color"),
    [
        ("gray.png", Image.new("L", (1, 1), 77), [77] * 3),
        ("bilevel.png", Image.new("1", (300, 7), 1), [255] * 3),
        ("palette.png", palette(), [10, 20, 30]),
        ("palette.gif", palette(), [10, 20, 30]),
        ("opaque.png", Image.new("RGBA", (9, 9), (10, 20, 30, 255)), [10, 20, 30]),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), [255] * 3),
        ("clear-gray.png", Image.new("LA", (9, 9), (0, 0)), [255] * 3),
        ("deep.png", Image.new("I;16", (9, 9), 100 * 257), [100] * 3),
        ("deep.tif", Image.new("I;16B", (9, 9), 100 * 257), [100] * 3),
        ("float.tif", Image.new("F", (9, 9), 0.2), [51] * 3),
        ("print.tif", Image.new("CMYK", (9, 9), (255, 0, 0, 0)), [0, 255, 255]),
    ],
)
def test_every_mode_keeps_its_color(tmp_path, name, image, color):
    image.save(tmp_path / name)
    pixels = read_image(tmp_path / name, COLOR)
    assert (pixels.shape, pixels.dtype) == ((3, 28, 28), torch.uint8)
    assert pixels[:, 14, 14].tolist() == color


def test_color_becomes_luma(tmp_path):
    Image.new("RGB", (9, 9), (255, 0, 0)).save(tmp_path / "red.png")
    assert torch.equal(read_image(tmp_path / "red.png", GRAY), torch.full((1, 28, 28), 76))


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    bright_left = np.zeros((32, 64), np.uint8)
    bright_left[:, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # A quarter turn clockwise brings the left to the top.
    Image.fromarray(bright_left).convert("RGB").save(tmp_path / name, exif=exif)
    pixels = read_image(tmp_path / name, GRAY)[0]
    assert pixels[:10].min() > 240 and pixels[-10:].max() < 15


def test_an_image_past_the_pixel_limit_is_refused_by_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 8001 8000 255\n")
    with pytest.raises(UnreadableImage, match=f"limit of {MAX_PIXELS:,} pixels"):
        read_image(tmp_path / "huge.pgm", GRAY)


def test_bad_files_name_their_cause(tmp_path):
    (tmp_path / "text.jpg").write_text("not an image")
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:500])
    Image.new("F", (4, 4), 300).save(tmp_path / "range.tif")
    causes = {"text.jpg": "damaged", "cut.png": "truncated", "range.tif": "0 and 1", "no.png": "not exist"}
    for name, cause in causes.items():
        with pytest.raises(UnreadableImage, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name, GRAY)


def test_normalize():
    assert kind_of(GRAY).prepare(torch.tensor([[[0, 255]]], dtype=torch.uint8)).tolist() == [[[-2.0, 2.0]]]
