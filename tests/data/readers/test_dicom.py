import sys

import numpy as np
import pytest
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.uid import RLELossless, SecondaryCaptureImageStorage

from healsplit_flwr.data.readers.images import UnreadableImage, read_image
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

TASK = Task(("a", "b"), 1, 2, (0.0,), (1.0,))
STORED = np.array([[0, 500], [550, 4000]], np.uint16)


def scan(path, pixels=STORED, shading="MONOCHROME2", compressed=False, **fields):
    data = Dataset()
    data.SOPClassUID = SecondaryCaptureImageStorage
    data.set_pixel_data(pixels, shading, 12)
    data.update(fields)
    if compressed:
        data.compress(RLELossless)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


WINDOW = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [100.5, 0], "WindowWidth": [401, 9]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 32, 35, 255]),
        ({"shading": "MONOCHROME1", "compressed": True}, [255, 223, 220, 0]),
        # The values -1000, 0, 100 and 7000, in a window from -100 to 300.
        (WINDOW, [0, 64, 128, 255]),
        ({"WindowCenter": 4000.5, "WindowWidth": 8001}, [0, 16, 18, 128]),
    ],
)
def test_rendering_worked_on_paper(tmp_path, options, expected):
    found = read_image(scan(tmp_path / "IM0001", **options), TASK).flatten().tolist()
    assert found == pytest.approx(expected, abs=1)


def test_frames_and_damage_are_named(tmp_path):
    with pytest.raises(UnreadableImage, match="multi-frame DICOM file of 3 frames"):
        read_image(scan(tmp_path / "a.dcm", np.stack([STORED] * 3)), TASK)
    (tmp_path / "b.dcm").write_bytes(scan(tmp_path / "b.dcm").read_bytes()[:-5])
    with pytest.raises(UnreadableImage, match=r"b\.dcm"):
        read_image(tmp_path / "b.dcm", TASK)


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
