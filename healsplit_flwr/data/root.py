"""The coordinator's trusted samples, from a folder or a manifest of their own."""

from pathlib import Path

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.dataset import Subset
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task


def load_root(path: Path, task: Task) -> Subset:
    """Every image counts, whatever its split. They are normalized like the run's."""
    settings = DataSettings(
        dataset="folder" if path.is_dir() else "manifest",
        data_dir=str(path),
        classes=task.classes,
        image_size=task.size,
        channels=task.channels,  # type: ignore[arg-type]
        test_ratio=0,
        validation_ratio=0,
    )
    try:
        if not path.exists():
            raise HealSplitError("It does not exist. Name a folder of class folders, or a manifest.")
        dataset = load_dataset(settings)
    except HealSplitError as error:
        cause = str(error).replace("data-dir", "root-dir")
        raise HealSplitError(f"Cannot use root-dir {path}. {cause}") from error
    return dataset.for_task(task).subset(np.arange(len(dataset.labels))).detached()
