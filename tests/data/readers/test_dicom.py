import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from healsplit_flwr.data.readers.images import UnreadableImage, read_image
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

TASK = Task(("a", "b"), 1, 2, (0.0,), (1.0,))
STORED = np.array([[0, 500], [550, 4000]], np.uint16)


def scan(
    path, pixels=STORED, shading="MONOCHROME2", compressed=False, syntax=uid.ExplicitVRLittleEndian, **fields
):
    data = Dataset()
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.set_pixel_data(pixels, shading, 8 * pixels.itemsize)
    data.file_meta.TransferSyntaxUID = syntax
    data.update(fields)
    if compressed:
        data.compress(uid.RLELossless)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


WINDOW = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [100.5, 0], "WindowWidth": [401, 9]}
IN_WINDOW = [0, 64, 128, 255]
"""The values -1000, 0, 100 and 7000, in a window from -100 to 300."""
EMPTY = dict.fromkeys(("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "NumberOfFrames"))
SIGNED = np.array([[-2000, -1990], [100, 300]], np.int16)


def sequence(**fields):
    item = Dataset()
    item.update(fields)
    return [item]


def table(entries, first, bits, stored="<u2"):
    (item,) = items = sequence()
    item.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first % 2**16, bits])
    item.add_new("LUTData", *(("OW", np.array(entries, stored).tobytes()) if stored else ("US", entries)))
    return items


RESCALE = {"PixelValueTransformationSequence": sequence(RescaleSlope=2, RescaleIntercept=-1000)}
FRAME_WINDOW = {"FrameVOILUTSequence": sequence(WindowCenter=100.5, WindowWidth=401)}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 32, 35, 255]),
        ({"shading": "MONOCHROME1", "compressed": True}, [255, 223, 220, 0]),
        ({"PresentationLUTShape": "INVERSE"}, [255, 223, 220, 0]),
        ({"PresentationLUTShape": "INVERSE", "shading": "MONOCHROME1"}, [255, 223, 220, 0]),
        (EMPTY | {"VOILUTSequence": [], "ModalityLUTSequence": []}, [0, 32, 35, 255]),
        ({"WindowCenter": 0, "WindowWidth": 0}, [0, 32, 35, 255]),
        (WINDOW, IN_WINDOW),
        (WINDOW | {"VOILUTFunction": "", "syntax": uid.DeflatedExplicitVRLittleEndian}, IN_WINDOW),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, [0, 68, 127, 255]),
        ({"SharedFunctionalGroupsSequence": sequence(**RESCALE, **FRAME_WINDOW)}, IN_WINDOW),
        (
            {
                "SharedFunctionalGroupsSequence": sequence(**RESCALE),
                "PerFrameFunctionalGroupsSequence": sequence(**FRAME_WINDOW),
            },
            IN_WINDOW,
        ),
        # The values 0, 0.5, 0.55 and 4, in a window from 0.4 to 0.6.
        ({"RescaleSlope": 0.001, "WindowCenter": 0.5, "WindowWidth": 0.2}, [0, 128, 191, 255]),
        ({"WindowCenter": 501, "WindowWidth": 1}, [0, 0, 255, 255]),
        ({"RescaleSlope": -1, "WindowCenter": -500, "WindowWidth": 1000}, [255, 128, 115, 0]),
        ({"PixelPaddingValue": 4000}, [0, 232, 255, 0]),
        ({"PixelPaddingValue": 4000, "shading": "MONOCHROME1"}, [255, 23, 0, 0]),
        ({"pixels": SIGNED, "PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1500}, [0, 0, 0, 255]),
        ({"VOILUTSequence": table(range(2**16), 0, 16)}, [0, 2, 2, 16]),
        ({"VOILUTSequence": table(range(256), 400, 8)}, [0, 100, 150, 255]),
        ({"VOILUTSequence": table(range(256), 400, 8, "u1")}, [0, 100, 150, 255]),
        ({"VOILUTSequence": table([1024, 2048], 500, 12, None)}, [64, 64, 128, 128]),
        (
            {
                "RescaleIntercept": -600,
                "VOILUTSequence": table(range(256), -200, 8),
                "syntax": uid.ImplicitVRLittleEndian,
            },
            [0, 100, 150, 255],
        ),
        (
            {
                "ModalityLUTSequence": table(range(4095, -1, -1), 0, 12),
                "WindowCenter": 3600,
                "WindowWidth": 200,
            },
            [255, 122, 58, 0],
        ),
        ({"WindowCenter": 4000.5, "WindowWidth": 8001}, [0, 16, 18, 128]),
    ],
)
def test_rendering_worked_on_paper(tmp_path, options, expected):
    found = read_image(scan(tmp_path / "IM0001", **options), TASK).flatten().tolist()
    assert found == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_a_file_without_preamble_or_extension_is_read(tmp_path, implicit, little):
    fields = dcmread(scan(tmp_path / "whole.dcm", **WINDOW))
    data = Dataset({field.tag: field for field in fields})
    data.PixelData = STORED.astype("<u2" if little else ">u2").tobytes()
    data.save_as(tmp_path / "IM1", implicit_vr=implicit, little_endian=little)
    assert read_image(tmp_path / "IM1", TASK).flatten().tolist() == IN_WINDOW


@pytest.mark.parametrize(
    ("side", "cause"), [(40_000, "limit of 64,000,000 pixels"), (2, "expands to far more")]
)
def test_a_deflated_file_is_refused_before_it_is_expanded(tmp_path, side, cause):
    path = scan(tmp_path / "a.dcm", syntax=uid.DeflatedExplicitVRLittleEndian, Rows=side, Columns=side)
    whole, packer = path.read_bytes(), zlib.compressobj(wbits=-15)
    start = 144 + dcmread(path).file_meta.FileMetaInformationGroupLength
    body, zeros = (
        packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)
        for part in (zlib.decompress(whole[start:], -15), bytes(2**20))
    )
    path.write_bytes(whole[:start] + body + zeros * 400 + packer.flush())
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableImage, match=cause):
            read_image(path, TASK)
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(get_decoder(uid.JPEGLosslessSV1).is_available, reason="its decoder is installed")
@pytest.mark.parametrize(
    ("syntax", "remedy"),
    [
        (uid.JPEGLosslessSV1, "dicom-gpl"),
        (uid.JPEGExtended12Bit, "dicom-gpl"),
        (uid.MPEG2MPML, "uncompressed"),
    ],
)
def test_a_compression_without_a_decoder_has_a_remedy(tmp_path, syntax, remedy):
    with pytest.raises(HealSplitError, match=remedy):
        read_image(scan(tmp_path / "a.dcm", syntax=syntax, PixelData=encapsulate([b"none"])), TASK)


def test_frames_and_damage_are_named(tmp_path):
    with pytest.raises(UnreadableImage, match="multi-frame DICOM file of 3 frames"):
        read_image(scan(tmp_path / "a.dcm", np.stack([STORED] * 3)), TASK)
    (tmp_path / "b.dcm").write_bytes(scan(tmp_path / "b.dcm").read_bytes()[:-5])
    with pytest.raises(UnreadableImage, match=r"b\.dcm: it is damaged or truncated"):
        read_image(tmp_path / "b.dcm", TASK)
    (tmp_path / "c.dcm").write_text("A letter.")
    with pytest.raises(UnreadableImage, match="no DICOM file"):
        read_image(tmp_path / "c.dcm", TASK)


def test_a_patient_stays_on_one_side_of_the_split(tmp_path, load, monkeypatch):
    for number in range(40):
        scan(tmp_path / "ab"[number % 2] / f"1.2.{number}", PatientID=f"p{number // 4}")
    data = load("folder", tmp_path)
    train, test = ({int(data.name(i).split(".")[-1]) // 4 for i in part} for part in (data.train, data.test))
    assert len(data.labels) == 40 and test and not train & test
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(HealSplitError, match="pip install pydicom"):
        load("folder", tmp_path, seed=1)


def test_twelve_bits_in_a_file_of_sixteen_keep_their_contrast(tmp_path):
    Image.fromarray(STORED).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", TASK).flatten().tolist() == [0, 31, 34, 249]
