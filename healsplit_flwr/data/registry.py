"""The data sets by name. To add one, write its `Source` in a file of its own and give it a row here."""

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.builtin.cifar10 import CIFAR10
from healsplit_flwr.data.builtin.ham10000 import HAM10000
from healsplit_flwr.data.builtin.mnist import FASHION_MNIST, MNIST
from healsplit_flwr.data.builtin.mnist5k import MNIST_5K
from healsplit_flwr.data.naming import renamed
from healsplit_flwr.data.readers.folder import FOLDER
from healsplit_flwr.data.readers.manifest import MANIFEST
from healsplit_flwr.data.readers.own import ARRAYS, FUNCTION
from healsplit_flwr.data.readers.rows import TABLE, TEXT
from healsplit_flwr.data.source import Catalog, Source
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.support.plugins import is_reference

DATASETS: dict[str, Source] = {
    "mnist-5k": MNIST_5K,
    "mnist": MNIST,
    "fashion-mnist": FASHION_MNIST,
    "cifar10": CIFAR10,
    "ham10000": HAM10000,
    "folder": FOLDER,
    "manifest": MANIFEST,
    "text": TEXT,
    "table": TABLE,
    "arrays": ARRAYS,
}


def find_source(name: str) -> Source:
    if is_reference(name):
        return FUNCTION
    if name not in DATASETS:
        raise unknown_name("data set", name, DATASETS)
    return DATASETS[name]


def read_catalog(settings: DataSettings, progress: bool = False) -> Catalog:
    try:
        return renamed(find_source(settings.dataset).read(settings, progress), settings.labels)
    except OSError as error:
        raise HealSplitError(
            f"Cannot read {error.filename or settings.data_dir}: {error.strerror or error}. "
            "Check data-dir and its permissions."
        ) from error
