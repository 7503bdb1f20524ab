"""The commands of docs/tutorial.md, and a home folder in which they need no download."""

import re
import shutil
from pathlib import Path

BLOCKS = re.findall(
    r"^```sh\n(.*?)^```", (Path(__file__).parents[2] / "docs/tutorial.md").read_text(), re.S | re.M
)


def furnish(home, photos, vit):
    """`~/photos`, and a tiny model in the hub's cache under the real one's name. Return that cache's home."""
    entry, revision = home / "hub-home/hub/models--facebook--dinov2-small", "0" * 40
    shutil.copytree(vit, entry / "snapshots" / revision)
    (entry / "refs").mkdir()
    (entry / "refs/main").write_text(revision)
    for photo in photos.glob("*/*/*.png"):
        shop, label, name = photo.parts[-3:]
        (home / "photos" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, home / "photos" / label / f"{shop}-{name}")
    return home / "hub-home"
