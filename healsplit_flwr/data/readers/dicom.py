"""DICOM files as images, through pydicom. Only the pixels go on to a model."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from healsplit_flwr.support.extras import MissingExtra, import_extra

SUFFIXES = frozenset({".dcm", ".dicom", ".ima"})
_PURPOSE = "Reading DICOM"


def is_dicom(path: Path | str) -> bool:
    """Scanners often write files with no extension, or with the last part of a number for one."""
    path = Path(path)
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.suffix[1:].isalpha() or path.name.upper() == "DICOMDIR":
        return False
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except (OSError, ValueError):
        return False


def patients(paths: Sequence[Path]) -> list[str]:
    """Each file's patient, or "" for another kind of file and for a damaged one."""
    found = []
    for path in paths:
        try:
            found.append(
                str(_read(path, specific_tags=["PatientID"]).get("PatientID") or "") if is_dicom(path) else ""
            )
        except MissingExtra:
            raise
        except Exception:  # Decoding will name it.
            found.append("")
    return [name and f"patient {name}" for name in found]


def render(path: Path | str, most_pixels: int) -> Image.Image:
    """As a viewer shows it: rescaled, in its first window or else its whole range, and white on black."""
    data, pixels = _read(path, defer_size=2**16), import_extra("pydicom.pixels", "dicom", _PURPOSE)
    if "Rows" not in data:
        raise ValueError("it is no DICOM file that holds an image")
    if (frames := int(data.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it is a multi-frame DICOM file of {frames} frames; save each as a file of its own")
    if data.Rows * data.Columns > most_pixels:
        raise Image.DecompressionBombError
    decoder = pixels.get_decoder(data.file_meta.TransferSyntaxUID)
    if not decoder.is_available:
        raise MissingExtra("dicom", f"Decoding {data.file_meta.TransferSyntaxUID.name}")
    values = data.pixel_array
    if data.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, data)[..., :3]
        return _scaled(values, 0, np.iinfo(values.dtype).max)
    if values.ndim == 3:
        return _scaled(values, 0, 2**data.BitsStored - 1)
    values = pixels.apply_modality_lut(values, data)
    ends = np.array([values.min(), values.max()])
    if data.get("VOILUTSequence") or (data.get("WindowCenter") is not None and data.get("WindowWidth")):
        # A table takes whole numbers. The ends are the window's, which this image may not reach.
        whole = np.int64 if data.get("VOILUTSequence") else np.float64
        values, ends = (pixels.apply_voi_lut(v.astype(whole), data) for v in (values, np.array([-1e9, 1e9])))
    return _scaled(values, *(ends[::-1] if data.PhotometricInterpretation == "MONOCHROME1" else ends))


def _scaled(values: np.ndarray, black: float, white: float) -> Image.Image:
    shades = (values.astype(np.float64) - float(black)) / ((float(white) - float(black)) or 1)
    return Image.fromarray(np.rint(shades.clip(0, 1) * 255).astype(np.uint8))


def _read(path: Path | str, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Scanners bend the standard in fields we do not use.
        return import_extra("pydicom", "dicom", _PURPOSE).dcmread(path, **options)
