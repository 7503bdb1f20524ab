import numpy as np
import pytest

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.partitions import partition
from healsplit_flwr.errors import HealSplitError

SITES = ("rosendahl", "vidir_modern", "vidir_molemax", "vienna_dias")
HEADER = ["lesion_id", "image_id", "dx", "dx_type", "age", "sex", "localization", "dataset"]
ROWS = [
    [f"HAM_{n // 2}", f"ISIC_{n}", "mel" if n < 20 else "nv", "histo", "", "male", "ear", SITES[n // 2 % 4]]
    for n in range(60)
]
DATAVERSE = ["HAM10000_images_part_"]
KAGGLE = ["HAM10000_images_part_", "ham10000_images_part_"]


@pytest.fixture
def write(tmp_path, paint):
    def call(folders, name="HAM10000_metadata.csv", separator=",", columns=8, rows=ROWS, title=""):
        for folder in folders:
            for number in range(60):
                paint(f"{folder}{1 + number % 2}/ISIC_{number}.jpg", number)
        lines = [separator.join(row[:columns]) for row in [HEADER, *rows]]
        (tmp_path / name).write_text(title + "\r\n".join(lines), encoding="utf-8")
        return tmp_path

    return call


@pytest.mark.parametrize(
    "layout",
    [
        {"folders": DATAVERSE},
        {"folders": DATAVERSE, "name": "HAM10000_metadata"},
        {"folders": DATAVERSE, "name": "HAM10000_metadata.tab", "separator": "\t"},
        {"folders": DATAVERSE, "separator": ";", "title": "\ufeffMy copy\n\n"},
        {"folders": KAGGLE, "columns": 7},
    ],
)
def test_each_image_once_and_each_lesion_on_one_side(write, load, layout):
    dataset = load("ham10000", write(**layout))
    assert dataset.values[:, 0, 0, 0].tolist() == list(range(60))
    assert dataset.task.classes == ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
    assert dataset.labels.tolist() == [4] * 20 + [5] * 40
    lesions = [set(rows // 2) for rows in (dataset.train, dataset.validation, dataset.test)]
    assert [len(side) for side in lesions] == [22, 2, 6]


def test_sites_become_clients(write, load):
    dataset = load("ham10000", write(DATAVERSE))
    shards = partition(dataset, DataSettings(partition="site", clients=4, root_samples=0))
    assert shards.names == SITES
    assert [np.unique(rows // 2 % 4).tolist() for rows in shards.clients] == [[0], [1], [2], [3]]
    with pytest.raises(HealSplitError, match="Set clients to 4"):
        partition(dataset, DataSettings(partition="site", clients=3, root_samples=0))


def test_kaggle_has_no_sites(write, load):
    dataset = load("ham10000", write(KAGGLE, columns=7))
    with pytest.raises(HealSplitError, match="from Dataverse"):
        partition(dataset, DataSettings(partition="site", clients=4, root_samples=0))


@pytest.mark.parametrize(
    ("folders", "extra", "message"),
    [
        ([], [], "none of the images"),
        (DATAVERSE, [ROWS[0]], "line 62: ISIC_0 is also on line 2"),
        (DATAVERSE, [["HAM_99", "ISIC_99", "nv"]], r"line 62: .*ISIC_99\.jpg: the file does not exist"),
        (DATAVERSE, [["HAM_99", "ISIC_99", "mole"]], r"'mole' \(first on line 62\)"),
    ],
)
def test_mistakes_are_named(write, load, folders, extra, message):
    with pytest.raises(HealSplitError, match=message):
        load("ham10000", write(folders, rows=ROWS + extra))
