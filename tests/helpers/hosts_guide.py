"""The deployment of docs/deployment.md, set up with that page's own commands."""

import re
import shutil
from pathlib import Path

import torch
from PIL import Image

from healsplit_flwr.config import ClientSettings
from healsplit_flwr.data.loading import load_dataset
from tests.helpers.hosts import Network, wait_for

GUIDE = Path(__file__).parents[2] / "docs" / "deployment.md"
SITES = ("basel", "bern", "chur", "davos")
POISONER = "chur"
CLASSES = ("benign", "malignant", "normal")


def typed(heading, host):
    """The one shell block under `heading` whose first line names `host`."""
    section = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", GUIDE.read_text(), re.S | re.M)[1]
    (block,) = re.findall(rf"^```sh\n(# {host}\n.*?)^```", section, re.S | re.M)
    return block


def write_images(homes):
    """Deal three of the built-in digits out as class folders, so that no two hosts hold the same image."""
    dataset = load_dataset(ClientSettings(test_ratio=0, validation_ratio=0))
    samples = dataset.subset(dataset.train)
    images, labels = samples.batch(torch.arange(len(samples)))
    pixels = ((images[:, 0] - images.min()) / (images.max() - images.min()) * 255).byte().numpy()
    for label, name in enumerate(CLASSES):
        for number, image in enumerate(pixels[labels.numpy() == label]):
            folder = homes[number % len(homes)] / "images" / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")


class Hospitals:
    """Three sites from `init` and a fourth from `add-site`. What the page says in words is done in Python."""

    def __init__(self, folder):
        self.network = Network(folder, ["laptop", "coordinator", "main", *SITES])

    def set_up(self):
        self.laptop, self.coordinator, self.main = map(self.network.join, ["laptop", "coordinator", "main"])
        self.sites = {name: self.network.join(name) for name in SITES}
        self.main_log = self.main.bundle / "main-server.log"
        write_images([site.home for site in self.sites.values()])

        bundles = self.laptop.home / "bundles"
        self.laptop.run(typed("Make the bundles", "laptop"))
        shutil.move(bundles / "coordinator", self.coordinator.bundle)
        shutil.move(bundles / "main-server", self.main.bundle)
        for name in SITES[:3]:
            shutil.move(bundles / "sites" / name, self.sites[name].bundle)
        # The tests hold streams open while other processes start, however long that takes.
        file = self.main.bundle / "main-server.toml"
        file.write_text(re.sub(r"idle-seconds = .*", "idle-seconds = 3600", file.read_text()))
        self.main.run(typed("Start the servers", "main server"))
        self.coordinator.run(typed("Start the servers", "coordinator"))

        self.laptop.run(typed("Add a site", "laptop"))
        shutil.move(bundles / "sites" / "davos", self.sites["davos"].bundle)
        shutil.copy(self.sites["davos"].bundle / "davos.pub", self.coordinator.bundle / "sites")
        self.coordinator.run(typed("Add a site", "coordinator"))

        for site in self.sites.values():
            site.run(typed("Start the sites", "site"))
        self.set_attack(POISONER, "lp")
        self.await_sites()

    def set_attack(self, name, attack):
        file = self.sites[name].bundle / "site.toml"
        file.write_text(re.sub(r"attack = .*\n", "", file.read_text()) + f'attack = "{attack}"\n')

    def online(self):
        return re.findall(r"(\S+): online", self.coordinator.run("~/healsplit/register.sh"))

    def await_sites(self):
        wait_for(lambda: len(self.online()) == len(SITES), "the sites", pause=5)
