"""Data sets, their splits, and their partition among clients. docs/data.md is the manual."""

from healsplit_flwr.data.dataset import Dataset, Subset
from healsplit_flwr.data.images import IMAGE_SUFFIXES, MAX_PIXELS, UnreadableImage, normalize, read_image
from healsplit_flwr.data.inspection import Inspection, inspect_dataset
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.data.partitions import Partition, partition
from healsplit_flwr.data.registry import DATASETS
from healsplit_flwr.data.source import Unreadable
from healsplit_flwr.data.tasks import describe_task

__all__ = [
    "DATASETS",
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "Dataset",
    "Inspection",
    "Partition",
    "Subset",
    "Unreadable",
    "UnreadableImage",
    "describe_task",
    "inspect_dataset",
    "load_dataset",
    "normalize",
    "partition",
    "read_image",
]
