"""DICOM files as images, rendered as PS3.3 C.11 says. Only the pixels go on to a model."""

import io
import re
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from healsplit_flwr.data.kinds.image import MAX_PIXELS
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.extras import MissingExtra, import_extra

SUFFIXES = frozenset({".dcm", ".dicom", ".ima"})
_HEADER_BYTES = 2**25
_START = re.compile(rb".{128}DICM|[\x02\x08]\0.\0|\0\x08\0", re.DOTALL)
"""A file without the preamble begins with a tag of group 2 or 8."""
warnings.filterwarnings("ignore", module="pydicom")  # Scanners bend the standard in fields we do not use.


def is_dicom(path: Path) -> bool:
    """Scanners often write files with no extension, or with the last part of a number for one."""
    if not path.suffix[1:].isalpha() and path.name.upper() != "DICOMDIR":
        with suppress(OSError, ValueError), path.open("rb") as file:
            return bool(_START.match(file.read(132)))
    return path.suffix.lower() in SUFFIXES


def patients(paths: Sequence[Path]) -> list[str]:
    """Each file's patient, or "" for another kind of file and for a damaged one, which decoding will name."""
    found = dict.fromkeys(paths, "")
    for path in filter(is_dicom, paths):
        pydicom = import_extra("pydicom", "dicom", "Reading DICOM")
        with suppress(Exception):
            found[path] = _read(pydicom, path, specific_tags=["PatientID"]).PatientID
    return [f"patient {found[path]}" if found[path] else "" for path in paths]


def render(path: Path) -> Image.Image:
    pydicom = import_extra("pydicom", "dicom", "Reading DICOM")
    data, uid = _read(pydicom, path), pydicom.uid
    if not _count_pixels(data):
        raise HealSplitError("it is a DICOM file that holds no image")
    syntax = data.file_meta.TransferSyntaxUID
    try:
        plugins = set(pydicom.pixels.get_decoder(syntax).available_plugins)
    except NotImplementedError:
        raise HealSplitError("its kind of compression is not read; export it uncompressed") from None
    old_jpeg = syntax in uid.JPEGTransferSyntaxes
    if syntax.is_compressed and not plugins - ({"pillow"} if old_jpeg and data.BitsStored > 8 else set()):
        raise MissingExtra("dicom-gpl" if old_jpeg else "dicom", f"Decoding {path}, in {syntax.name},")
    values = pydicom.pixels.pixel_array(data, index=0)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, data)[..., :3]
        shades = values / (2 ** min(data.RedPaletteColorLookupTableDescriptor[2], 8 * values.itemsize) - 1)
    else:
        shades = values / (2**data.BitsStored - 1) if values.ndim == 3 else _gray(pydicom, values, data)
    return Image.fromarray(np.rint(shades.clip(0, 1) * 255).astype(np.uint8))


def _gray(pydicom: Any, stored: np.ndarray, data: Any) -> np.ndarray:
    """From 0 for black to 1: rescaled, then in its first VOI table or window, or else in its whole range."""
    # An enhanced file keeps the same fields in functional groups.
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for macro in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            data.update(_first(_first(data, name, {}), macro, {}))
    shown = np.isfinite(stored)
    if (pad := _first(data, "PixelPaddingValue", _first(data, "FloatPixelPaddingValue"))) is not None:
        ends = np.array([pad, _first(data, "PixelPaddingRangeLimit", pad)]).astype(stored.dtype)
        shown &= (stored < ends.min()) | (stored > ends.max())
    slope, intercept = float(_first(data, "RescaleSlope") or 1), float(_first(data, "RescaleIntercept", 0))
    values, signed = stored[shown].astype(np.float64), stored.dtype.kind == "i"
    if table := _first(data, "ModalityLUTSequence"):
        values, signed = _look_up(values, table, signed), False
    else:
        values, signed = values * slope + intercept, signed or min(slope, intercept) < 0
    center, width = _first(data, "WindowCenter"), _first(data, "WindowWidth", 0)
    if table := _first(data, "VOILUTSequence"):
        values = _look_up(values, table, signed) / (2 ** table.LUTDescriptor[2] - 1)
    elif center is not None and width > 0:
        function = data.get("VOILUTFunction")
        if function not in ("LINEAR_EXACT", "SIGMOID"):
            function = "LINEAR" if width >= 1 else "LINEAR_EXACT"  # LINEAR is not defined below 1.
        window = pydicom.Dataset()  # pydicom's output has the range of the stored values, here 0 to 1.
        window.update({"BitsStored": 1, "PixelRepresentation": 0, "PhotometricInterpretation": "MONOCHROME2"})
        window.update({"WindowCenter": center, "WindowWidth": width, "VOILUTFunction": function})
        values = pydicom.pixels.apply_windowing(values, window)
    elif values.size:
        values = (values - values.min()) / (np.ptp(values) or 1)
    inverse = data.PhotometricInterpretation == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE"
    shades = np.zeros(stored.shape, np.float32)
    shades[shown] = 1 - values if inverse else values
    return shades


def _look_up(values: np.ndarray, table: Any, signed: bool) -> np.ndarray:
    """pydicom's own lookup wraps around in a table of 8 bits, and cannot read a packed one."""
    count, first, entries = table.LUTDescriptor[0] % 2**16 or 2**16, table.LUTDescriptor[1], table.LUTData
    if isinstance(entries, bytes):
        entries = np.frombuffer(entries, "<u2" if table.original_encoding[1] else ">u2")
    entries = np.array(entries, "<u2", ndmin=1)
    entries = entries if len(entries) >= count else entries.view(np.uint8)
    first -= 2**16 if signed and first >= 2**15 else 0  # A file need not state the sign.
    return entries[(np.rint(values) - first).clip(0, count - 1).astype(int)].astype(np.float64)


def _first(data: Any, name: str, default: Any = None) -> Any:
    """A field's first value. An optional field may be there and empty."""
    value = data.get(name)
    value = next(iter(value), None) if isinstance(value, Sequence) else value
    return default if value in (None, "") else value


def _count_pixels(data: Any) -> int:
    if (frames := int(_first(data, "NumberOfFrames", 1))) > 1:
        raise HealSplitError(f"it is a multi-frame DICOM file of {frames} frames; save each as its own file")
    if (count := _first(data, "Rows", 0) * _first(data, "Columns", 0)) > MAX_PIXELS:
        raise Image.DecompressionBombError
    return int(count)


def _read(pydicom: Any, path: Path, **options: Any) -> Any:
    reader, uid = pydicom.filereader, pydicom.uid
    with path.open("rb") as file:
        if not _START.match(file.peek(132)):
            raise HealSplitError("it is damaged, or no DICOM file")
        reader.read_preamble(file, force=True)
        meta = reader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:  # pydicom inflates all of it.
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            start = io.BytesIO(inflater.decompress(file.read(), _HEADER_BYTES))
            header = reader.read_dataset(start, False, True, stop_when=lambda tag, *_: tag.group > 0x28)
            room = 8 * _count_pixels(header) + 1
            if len(inflater.decompress(inflater.unconsumed_tail, room)) == room:
                raise HealSplitError("it expands to far more than its image needs; export it uncompressed")
    data = pydicom.dcmread(path, defer_size=2**16, force=True, **options)
    if not meta.get("TransferSyntaxUID"):
        little = data.original_encoding[1]
        data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
    return data
