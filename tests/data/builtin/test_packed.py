"""MNIST, Fashion-MNIST and CIFAR-10 from generated files, on disk and from a loopback mirror."""

import gzip
import hashlib
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from torchvision import datasets

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.errors import HealSplitError

DIGITS = np.random.default_rng(0).integers(256, size=(30, 1, 28, 28), dtype=np.uint8)
PHOTOS = np.random.default_rng(1).integers(256, size=(30, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10


def write_idx(folder, suffix=".gz", compress=gzip.compress):
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in (("train", slice(20)), ("t10k", slice(20, 30))):
        for kind, array in (("images-idx3", DIGITS[rows, 0]), ("labels-idx1", LABELS[rows])):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{part}-{kind}-ubyte{suffix}").write_bytes(compress(header + array.tobytes()))


def write_cifar(root, kind):
    folder = root / {"python": "cifar-10-batches-py", "binary": "cifar-10-batches-bin"}[kind]
    folder.mkdir(parents=True)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    for name, rows, labels in zip(names, PHOTOS.reshape(6, 5, -1), LABELS.reshape(6, 5), strict=True):
        if kind == "binary":
            (folder / f"{name}.bin").write_bytes(np.column_stack([labels, rows]).tobytes())
        else:
            batch = {
                b"batch_label": b"x",
                b"labels": labels.tolist(),
                b"data": rows,
                b"filenames": [b"a"] * 5,
            }
            (folder / name).write_bytes(pickle.dumps(batch, protocol=3))
    return folder


def pack(folder, archive):
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:gz") as file:
        file.add(folder, folder.name)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def assert_holds(dataset, pixels, test_from):
    assert np.array_equal(dataset.values, pixels) and np.array_equal(dataset.labels, LABELS)
    assert dataset.test.tolist() == list(range(test_from, 30))


def test_the_built_in_digits_are_balanced(load):
    dataset = load("mnist-5k")
    for indices, each in ((dataset.train, 360), (dataset.validation, 40), (dataset.test, 100)):
        assert np.bincount(dataset.labels[indices]).tolist() == [each] * 10


@pytest.mark.parametrize(
    ("name", "below", "suffix", "compress"),
    [
        ("mnist", "MNIST/raw", ".gz", gzip.compress),
        ("fashion-mnist", "FashionMNIST/raw", "", bytes),
        ("fashion-mnist", "", ".gz", gzip.compress),
        ("mnist", "", "", bytes),
        ("mnist", "", ".gz", bytes),
    ],
)
def test_idx_layouts(tmp_path, load, name, below, suffix, compress):
    write_idx(tmp_path / below, suffix, compress)
    assert_holds(load(name, tmp_path), DIGITS, 20)


def test_packed_images_take_the_size_and_channels_asked_for(tmp_path, load):
    write_idx(tmp_path)
    assert load("mnist", tmp_path, image_size=40, channels=3).values.shape == (30, 3, 40, 40)
    assert np.array_equal(load("mnist", tmp_path, channels=3).values, DIGITS.repeat(3, axis=1))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fashion-mnist", "lacks train-images"),
        ("cifar10", "no complete CIFAR-10"),
        ("ham10000", "no HAM10000_metadata"),
        ("mnist-5k", "built in"),
        ("minst", "Did you mean 'mnist'"),
    ],
)
def test_other_data_is_never_taken_instead(tmp_path, load, name, message):
    write_idx(tmp_path / "MNIST/raw")
    with pytest.raises(HealSplitError, match=message):
        load(name, tmp_path)


@pytest.mark.parametrize("compress", [gzip.compress, bytes])
def test_a_truncated_idx_file_is_named(tmp_path, load, compress):
    write_idx(tmp_path, "", compress)
    path = tmp_path / "t10k-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(HealSplitError, match=r"t10k-images.*fresh copy"):
        load("mnist", tmp_path)


@pytest.mark.parametrize("kind", ["python", "binary"])
def test_cifar_packed_or_not(tmp_path, load, kind):
    folder, archive = write_cifar(tmp_path, kind), tmp_path / f"packed/cifar-10-{kind}.tar.gz"
    pack(folder, archive)
    for data_dir in (tmp_path, folder, archive, archive.parent):
        assert_holds(load("cifar10", data_dir), PHOTOS, 25)


def test_cifar_class_folders_keep_the_published_ids(tmp_path, load, paint):
    for name in ("train/cat/1.png", "train/ship/1.png", "test/ship/1.png"):
        paint(name)
    dataset = load("cifar10", tmp_path)
    assert dataset.labels[dataset.train].tolist() == [3, 8] and dataset.labels[dataset.test].tolist() == [8]


def test_a_cifar_pickle_is_never_loaded(tmp_path, load):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "marker").touch, ()

    (write_cifar(tmp_path, "python") / "test_batch").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(HealSplitError, match="test_batch is not a CIFAR-10 batch"):
        load("cifar10", tmp_path)
    assert not (tmp_path / "marker").exists()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Publish MNIST and CIFAR-10 on loopback. Yields the folder that is served."""
    folder = tmp_path / "mirror"
    write_idx(folder)
    resources = [(path.name, md5(path)) for path in folder.iterdir()]
    archive = folder / datasets.CIFAR10.filename
    pack(write_cifar(tmp_path, "python"), archive)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [url + "gone/", url])
        monkeypatch.setattr(datasets.MNIST, "resources", resources)
        monkeypatch.setattr(datasets.CIFAR10, "url", url + archive.name)
        monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(archive))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


@pytest.mark.parametrize(("name", "pixels", "test_from"), [("mnist", DIGITS, 20), ("cifar10", PHOTOS, 25)])
def test_a_download_shows_progress_and_happens_once(mirror, load, capsys, name, pixels, test_from):
    assert_holds(load_dataset(DataSettings(dataset=name), progress=True), pixels, test_from)
    assert "Downloading http://127.0.0.1" in capsys.readouterr().err
    mirror.rename(mirror.with_name("withdrawn"))
    assert_holds(load(name, seed=1), pixels, test_from)


def test_a_failed_download_says_what_to_put_where(mirror, load, cache):
    mirror.rename(mirror.with_name("withdrawn"))
    with pytest.raises(HealSplitError, match=r"Get .*t10k-labels-idx1-ubyte\.gz") as caught:
        load("mnist")
    assert f"put them in {cache / 'downloads/mnist'}" in str(caught.value)
    write_idx(cache / "downloads/mnist", "", bytes)
    assert_holds(load("mnist"), DIGITS, 20)


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, load, cache):
    (mirror / datasets.CIFAR10.filename).write_text("<html>Log in first</html>")
    with pytest.raises(HealSplitError, match="Cannot download cifar10"):
        load("cifar10")
    assert not list((cache / "downloads/cifar10").iterdir())
