"""A user's images in one folder per class, with or without sites, train/ and test/ above those."""

from dataclasses import replace
from functools import partial

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.readers.dicom import patients
from healsplit_flwr.data.readers.images import is_image
from healsplit_flwr.data.readers.tree import EXPECTED, Tree, files_below, name_of
from healsplit_flwr.data.source import Catalog, Source, data_path, first_few
from healsplit_flwr.errors import HealSplitError


def read_class_folders(tree: Tree, *, by_site: bool = False, unmarked: str = "train") -> Catalog:
    """If some images lie in the folder of a split, the others get the split `unmarked`."""
    tree, root = replace(tree, ignored=[]), tree.root
    images, labels, splits, sites, classes = [], [], [], [], set()
    for folder, split, site in tree.class_folders(by_site=by_site):
        classes.add(label := name_of(folder))
        for path in files_below(folder):
            if is_image(path):
                images.append(path)
                labels.append(label)
                splits.append(split or tree.split_within(folder, path))
                sites.append(site)
            else:
                tree.ignored.append(path)
    names = first_few(path.relative_to(root) for path in tree.ignored)
    warnings = [f"Left out, as not an image in a class folder: {names}."] if names else []
    if not images:
        raise HealSplitError(
            " ".join([f"{root} has no class folders with images. Set data-dir to {EXPECTED}.", *warnings])
        )
    if spelled := sorted(name for name in {*classes, *sites} if "\\x" in name):
        warnings.append(f"These folders' names are not UTF-8, and are spelled out: {first_few(spelled)}.")
    groups = patients(images)
    if torn := len({pair for pair in zip(groups, splits, strict=True) if pair[0]}) - len(set(groups) - {""}):
        warnings.append(f"{torn:,} patients lie in more than one split, which flatters the test score.")
    return Catalog(
        images,
        labels,
        [split or unmarked for split in splits] if any(splits) else (),
        groups=groups,
        sites=sites if by_site else (),
        names=[path.relative_to(root).as_posix() for path in images],
        declared_classes=sorted(classes),
        warnings=warnings,
    )


def _read(settings: DataSettings, progress: bool, *, unmarked: str = "train") -> Catalog:
    root = data_path(settings, EXPECTED)
    if not root.is_dir():
        raise HealSplitError(
            f"{root} is a file. Set data-dir to {EXPECTED}; for a CSV file, set dataset to manifest."
        )
    known = (*settings.classes, *(label for _, label, _ in settings.labels))
    tree, by_site = Tree(root, known, settings.nested_classes), settings.partition == "site"
    sites = [] if by_site or settings.nested_classes else tree.site_folders()
    if sites and not {name_of(site) for site in sites} <= set(known):
        raise HealSplitError(
            f"The folders {first_few(map(name_of, sites))} in {root} hold folders of the same names, "
            "so they look like sites. If they are, set partition to site. If they are splits, name them "
            "train, val and test. If they are the classes, set nested-classes to true."
        )
    return read_class_folders(tree, by_site=by_site, unmarked=unmarked)


FOLDER = Source("Your images, in one folder per class", _read, read_separately=partial(_read, unmarked=""))
