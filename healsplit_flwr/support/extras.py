"""Libraries that only some users need."""

import importlib
import shlex
import sys
from typing import Any

from healsplit_flwr.errors import HealSplitError

EXTRAS = {
    "dicom": ("pydicom", "pylibjpeg[openjpeg]", "pyjpegls"),
    "dicom-gpl": ("pylibjpeg[libjpeg]",),
    "excel": ("openpyxl",),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "parquet": ("pyarrow",),
    "tensorboard": ("tensorboard",),
}


class MissingExtra(HealSplitError):
    def __init__(self, extra: str, purpose: str) -> None:
        command = shlex.join([sys.executable, "-m", "pip", "install", *EXTRAS[extra]])
        super().__init__(f"{purpose} needs the extra {extra}. Install it with: {command}")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(extra, purpose) from error
