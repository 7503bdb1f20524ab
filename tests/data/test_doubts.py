"""Where a file can be read in two ways, the user is told."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.readers.images import read_image
from healsplit_flwr.data.root import load_root

DARK, BRIGHT = 10 * 257, 200 * 257


@pytest.fixture
def scans(tmp_path):
    def write(**shades):
        for name, shade in shades.items():
            (tmp_path / name).mkdir()
            Image.new("I;16", (9, 9), shade).save(tmp_path / name / "scan.png")
        return tmp_path

    return write


def shades(data):
    return data.values[np.argsort(data.labels), 0, 0, 0].tolist()


def test_images_of_two_depths_are_named_until_their_bits_are_given(scans, load):
    folder = scans(a=DARK, b=BRIGHT)
    guessed = load("folder", folder)
    assert shades(guessed) == [round(DARK * 255 / 4095), 200]
    (note,) = guessed.notes
    assert f"12 in {folder}/a/scan.png, 16 in {folder}/b/scan.png" in note and "gray-bits to 16" in note
    told = load("folder", folder, gray_bits=16)
    assert shades(told) == [10, 200] and not told.notes


def test_a_black_image_has_no_depth_of_its_own(scans, load):
    data = load("folder", scans(a=0, b=BRIGHT))
    assert shades(data) == [0, 200] and not data.notes


def test_an_image_past_the_given_bits_is_not_clipped(scans, load):
    assert shades(load("folder", scans(a=DARK, b=BRIGHT), gray_bits=14)) == [round(DARK * 255 / 16383), 200]


def test_prediction_and_the_root_scale_as_training_did(scans, load):
    task = load("folder", folder := scans(a=DARK, b=BRIGHT), gray_bits=16).task
    assert read_image(folder / "a/scan.png", task).unique().tolist() == [10]
    assert shades(load_root(folder, task, DataSettings(gray_bits=16)).dataset) == [10, 200]


@pytest.mark.parametrize(("dataset", "noun"), [("table", "rows"), ("text", "texts")])
def test_a_file_that_was_pasted_twice_is_told_of(tmp_path, load, dataset, noun):
    sizes = np.random.default_rng(0).normal(size=60)
    column = {"size": sizes} if dataset == "table" else {"text": [f"It measures {size}" for size in sizes]}
    once = pd.DataFrame(column | {"label": ["ill", "well"] * 30})
    once.to_csv(tmp_path / "once.csv", index=False)
    pd.concat([once, once]).to_csv(tmp_path / "twice.csv", index=False)
    assert not load(dataset, tmp_path / "once.csv").notes
    assert load(dataset, tmp_path / "twice.csv").notes[0].startswith(f"50% of the {noun} repeat another.")
