"""The coordinator's trusted samples, from a folder or a manifest of their own."""

from pathlib import Path

from healsplit_flwr.config.groups import Columns, DataSettings
from healsplit_flwr.data.dataset import Subset
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task


def load_root(path: Path, task: Task, run: DataSettings | None = None) -> Subset:
    """Every sample counts, whatever its split. They are read and prepared like the `run`'s."""
    images = task.kind == "image" or run is None
    settings = DataSettings(
        dataset=run.dataset if run and not images else "folder" if path.is_dir() else "manifest",
        columns=run.columns if run else Columns(),
        data_dir=str(path),
        classes=task.classes,
        image_size=task.size if images else 0,
        channels=task.channels if images else 0,  # type: ignore[arg-type]
        interpolation=run.interpolation if run else "",
        gray_bits=run.gray_bits if run else 0,
        split_by=run.split_by if run else "identity",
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
    return dataset.for_task(task).subset(dataset.in_use).detached()
