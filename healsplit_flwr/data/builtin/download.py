"""One-time downloads through torchvision, into the cache."""

import io
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.cache import cache_root

_TIMEOUT_SECONDS = 30


def download_folder(dataset: str) -> Path:
    return cache_root() / "downloads" / dataset


def download(dataset: str, mirrors: Sequence[str], checksums: Mapping[str, str], progress: bool) -> None:
    """Fetch the files that `download_folder` lacks. `checksums` maps their names to MD5 sums."""
    folder = download_folder(dataset)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            for name, checksum in checksums.items():
                if not (folder / name).exists():
                    _fetch([mirror + name for mirror in mirrors], folder / name, checksum, progress)
    except OSError as error:
        raise HealSplitError(
            f"Cannot download {dataset}: {error}. Get {', '.join(checksums)} from {mirrors[0]} "
            f"and put them in {folder}, or in any folder that you then name in data-dir."
        ) from error


def _fetch(urls: Sequence[str], target: Path, checksum: str, progress: bool) -> None:
    from torchvision.datasets.utils import download_url

    # A file gets its real name only when it is whole and verified.
    draft = target.with_name(target.name + ".partial")
    failures = []
    # torchvision sets no timeout, and would wait for ever behind a firewall that drops packets.
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        for url in urls:
            try:
                with redirect_stderr(sys.stderr if progress else io.StringIO()):
                    print(f"Downloading {url}", file=sys.stderr)
                    download_url(url, draft.parent, draft.name, checksum)
            except (OSError, RuntimeError, HTTPException) as error:
                failures.append(f"{url} ({error})")
            else:
                draft.rename(target)
                return
    finally:
        socket.setdefaulttimeout(timeout)
        draft.unlink(missing_ok=True)
    raise ConnectionError(f"tried {' and '.join(failures)}")
