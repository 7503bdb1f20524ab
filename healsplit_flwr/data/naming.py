"""Between a site's own names for the classes and the federation's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from healsplit_flwr.config.renames import Renames
from healsplit_flwr.data.source import Catalog, first_few
from healsplit_flwr.errors import HealSplitError, unknown_name


class Vocabulary(NamedTuple):
    """One site's."""

    names: tuple[str, ...]
    """For each class, a name that means it there."""
    meanings: dict[str, int]
    """The class of every name that it may write. Its own names win over the federation's."""


def vocabulary(classes: Sequence[str], renames: Renames, site: str) -> Vocabulary:
    rules, ids = _rules_of(renames, site), {name: number for number, name in enumerate(classes)}
    own = {meant: label for label, meant in reversed(rules.items())}
    # The site may have no name for a class, and use the federation's name of it for another one.
    names = tuple(own.get(name, f"{name} (federation)" if name in rules else name) for name in classes)
    meanings = {name: number for name, number in ids.items() if name not in rules}
    meanings |= {name: number for number, name in enumerate(names)}
    return Vocabulary(names, meanings | {label: ids[meant] for label, meant in rules.items() if meant in ids})


def renamed(catalog: Catalog, renames: Renames) -> Catalog:
    """The same samples under the federation's names. Each label is renamed once, so two can be swapped."""
    if not renames:
        return catalog
    sites = catalog.sites or [""] * len(catalog.labels)
    rules = {site: _rules_of(renames, site) for site in {*sites}}
    labels, true_labels = (
        [rules[site].get(label, label) for site, label in zip(sites, column, strict=False)]
        for column in (catalog.labels, catalog.true_labels)
    )
    written = {*zip(sites, catalog.labels, strict=True), *(("", label) for label in catalog.labels)}
    unused = first_few(repr(label) for site, label, _ in renames if (site, label) not in written)
    return replace(
        catalog,
        labels=labels,
        true_labels=true_labels,
        written=catalog.labels,
        declared_classes=sorted({*catalog.declared_classes} - {label for _, label, _ in renames} | {*labels})
        if catalog.declared_classes
        else (),
        warnings=[*catalog.warnings, *[f"labels renames {unused}, which no sample has."] * bool(unused)],
    )


def require_sites(catalog: Catalog, renames: Renames) -> None:
    """A misspelled site would silently keep its labels."""
    for site in sorted({site for site, _, _ in renames} - {"", *catalog.sites}):
        if not any(catalog.sites):
            raise HealSplitError(
                f"labels names the site {site!r}, and the data has no sites. For folders of sites, set "
                "partition to site. If that is a label with a dot, put it in quotes."
            )
        raise unknown_name("site in labels", site, sorted({*catalog.sites} - {""}))


def _rules_of(renames: Renames, site: str) -> dict[str, str]:
    return {label: meant for wanted in ("", site) for owner, label, meant in renames if owner == wanted}
