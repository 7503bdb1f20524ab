"""The commands of docs/tutorial.md, and a home folder in which they need no download."""

import re
import shutil
from contextlib import closing
from pathlib import Path

from tests.helpers.hosts import IsolatedHost

BLOCKS = re.findall(
    r"^```sh\n(.*?)^```", (Path(__file__).parents[2] / "docs/tutorial.md").read_text(), re.S | re.M
)


def hub_cache(home, model):
    """Put a tiny model in the hub's cache under the real one's name. Return that cache's home."""
    entry, revision = home / "hub-home/hub/models--facebook--dinov2-small", "0" * 40
    shutil.copytree(model, entry / "snapshots" / revision)
    (entry / "refs").mkdir()
    (entry / "refs/main").write_text(revision)
    return home / "hub-home"


def run_offline(home, hub, script):
    """On a host of its own, which has only the models in the cache `hub`."""
    with closing(IsolatedHost(home)) as host:
        host.environment = {k: v for k, v in host.environment.items() if not k.startswith("HF_")}
        host.environment |= {"HF_HOME": str(hub), "HF_HUB_OFFLINE": "1"}
        return host.run(script)


def furnish(home, photos, vit):
    """`~/photos`, and the hub's cache, whose home is returned."""
    for photo in photos.glob("*/*/*.png"):
        shop, label, name = photo.parts[-3:]
        (home / "photos" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, home / "photos" / label / f"{shop}-{name}")
    return hub_cache(home, vit)
