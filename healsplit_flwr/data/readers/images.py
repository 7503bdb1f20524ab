"""The one way in which an image becomes a tensor, for training and for prediction alike."""

from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from torch import Tensor

from healsplit_flwr.data.kinds.image import MAX_PIXELS
from healsplit_flwr.data.readers import dicom
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.extras import MissingExtra
from healsplit_flwr.types import Task

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
)
# Pillow goes by content, not by extension, and would hand some other formats to external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LONGEST_SIDE = 1_000_000
"""Memory also grows with the number of rows, however short they are."""
_TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels, or of {_LONGEST_SIDE:,} a side; scale it down"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A scanner's color profile can be far past the default of 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


class UnreadableImage(HealSplitError):
    """One file that cannot be used. `cause` says why, without the path."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.cause}."


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or dicom.is_dicom(path)


def read_image(path: Path | str, task: Task) -> Tensor:
    """Decode a file into uint8 pixels (channels, size, size), or raise `UnreadableImage`."""
    return torch.from_numpy(read_with_depth(path, task)[0])


def read_with_depth(path: Path | str, task: Task) -> tuple[np.ndarray, int]:
    """The pixels, and the bits by which a 16-bit gray image was scaled. For any other, that is 0."""
    try:
        if dicom.is_dicom(Path(path)):
            return fit_image(dicom.render(Path(path)), task), 0
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that is turned.
        with Path(path).open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            # Only the header has been read so far.
            if image.width * image.height > MAX_PIXELS or max(image.size) > _LONGEST_SIDE:
                raise Image.DecompressionBombError
            bits = _depth(image, task.gray_bits)
            return fit_image(_as_seen(image, bits), task), bits
    except (MemoryError, MissingExtra):
        raise  # Not the file's fault, so the cache must not remember it as unreadable.
    except Exception as error:  # Decoders raise many types for a damaged file.
        raise UnreadableImage(path, _cause(error)) from error


def fit_image(image: Image.Image, task: Task) -> np.ndarray:
    """Convert an upright image to the task's channels and stretch it to the task's square."""
    if image.has_transparency_data:
        # Dropping alpha would expose whatever color hides under it, often black under black ink.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if task.channels == 1 else "RGB")
    pixels = np.asarray(image.resize((task.size, task.size), Image.Resampling[task.interpolation.upper()]))
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def _depth(image: Image.Image, least: int) -> int:
    """Scanners and microscopes write 12 or 14 bits into a file of 16, and the file does not say so."""
    if not image.mode.startswith("I") or not (brightest := int(np.asarray(image).max())):
        return 0
    return next((bits for bits in (12, 14) if bits >= least and brightest < 2**bits), 16)


def _as_seen(image: Image.Image, bits: int) -> Image.Image:
    """Upright, in 8 bits, and with black at 0."""
    image.load()  # This turns a TIFF, and drops its tag.
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # The pixels are sound. Pillow's own exif_transpose fails on any odd field.
        turn = None
    if image.mode.startswith(("I", "F")):
        # Pillow inverts only images of up to 8 bits.
        white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        image = _eight_bit(image, white=1 if image.mode == "F" else 2 ** (bits or 16) - 1)
        image = ImageOps.invert(image) if white_is_zero else image
    return image if turn is None else image.transpose(turn)


def _eight_bit(image: Image.Image, *, white: int) -> Image.Image:
    """Scale deep gray images, which Pillow's own conversion would clip at 255."""
    values = np.asarray(image, dtype=np.float32)
    if not (values.min() >= 0 and values.max() <= white):
        raise HealSplitError(f"its values are not all between 0 and {white}; save it with 8 or 16 bits")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _cause(error: Exception) -> str:
    match error:
        case HealSplitError():
            return str(error)
        case FileNotFoundError() | NotADirectoryError():
            return "the file does not exist"
        case UnidentifiedImageError():
            return f"it is damaged, or not an image in one of the formats {', '.join(_FORMATS)}"
        case Image.DecompressionBombError() | Image.DecompressionBombWarning():
            return _TOO_LARGE
        case ValueError() if "MAX_TEXT" in str(error) or "text chunks" in str(error):
            return f"its color profile or other metadata is past {PngImagePlugin.MAX_TEXT_MEMORY >> 20} MiB"
        case OSError(strerror=str(reason)):
            return reason.lower()
    return "it is damaged or truncated; copy or export it again"
