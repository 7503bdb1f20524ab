import shutil

import numpy as np
import pytest
from PIL import Image

MOVED = [f"bern/blue/photo-red-{number:02}.png" for number in range(6)] + ["bern/blue/<b>.png"]
ODD = {
    "chur/red/blank.png": "corrupt",
    "chur/green/noise.png": "corrupt",
    "davos/red/copy.jpg": "duplicate",
    "emmen/red/photo-red-29.png": "duplicate",
}


@pytest.fixture(scope="package")
def messy(photos, tmp_path_factory):
    """The shops' photos with some mistakes, and what each such file should be reported as."""
    root = shutil.copytree(photos, tmp_path_factory.mktemp("messy") / "shops")
    for number, name in zip([*range(6), 14], MOVED, strict=True):
        (root / f"bern/red/photo-red-{number:02}.png").rename(root / name)
    Image.new("RGB", (40, 40), "black").save(root / "chur/red/blank.png")
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    Image.fromarray(noise).save(root / "chur/green/noise.png")
    Image.open(root / "emmen/red/photo-red-29.png").resize((64, 64)).save(
        root / "davos/red/copy.jpg", quality=95
    )
    return root, dict.fromkeys(MOVED, "label") | ODD
