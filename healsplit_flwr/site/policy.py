"""Which parts of an order a site's file does not allow. No sample is read to decide that."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from healsplit_flwr.config import ClientSettings
from healsplit_flwr.config.groups import Columns
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.data.frames import column_name
from healsplit_flwr.errors import shortened
from healsplit_flwr.models.build import MODELS
from healsplit_flwr.models.hub.files import is_hub_id, is_pretrained
from healsplit_flwr.models.hub.halves import FEATURES
from healsplit_flwr.support.plugins import is_reference


@dataclass(frozen=True)
class Objection:
    what: str
    line: str
    """The line of site.toml that would allow it."""


CODE = "to run the code"
SMASHED = Objection("to send smashed data", 'release = "smashed-data"')


def adding(key: str, listed: tuple[str, ...] | None, value: str) -> str:
    return f"allow.{key} = {json.dumps([*(listed or ()), value], ensure_ascii=False)}"


def objections(site: SiteFile, settings: ClientSettings, *, app: Path | None = None) -> Iterator[Objection]:
    """`app` is the folder of an approved app, which brings its own data and may bring its own model."""
    if site.release != "smashed-data" and not settings.sends_sums:
        yield SMASHED
    yield from _to_the_model(site, settings, app)
    line = f"dataset = {json.dumps(settings.dataset, ensure_ascii=False)}"
    if is_reference(settings.dataset) and not site.dataset:
        yield Objection(f"{CODE} {shortened(settings.dataset)}", line)
    elif settings.sends_sums and settings.dataset in ("table", "text") and not site.dataset:
        # A list of images would pass for a table, in which each of a patient's images is another person.
        yield Objection(f"to let the run decide that its data is a {settings.dataset} file", line)
    yield from _to_the_columns(site, settings)


def cut_of(settings: ClientSettings) -> str:
    """Empty for a user's own model, which has one cut."""
    if is_reference(settings.model):
        return ""
    return settings.cut or (MODELS[settings.model].cuts[0] if settings.model in MODELS else FEATURES)


def _to_the_model(site: SiteFile, settings: ClientSettings, app: Path | None) -> Iterator[Objection]:
    allow, model, cut = site.allow, settings.model, cut_of(settings)
    line = adding("models", allow.models, model)
    if model in (allow.models or ()):
        if settings.unfreeze and not allow.unfreeze:
            yield Objection(f"other weights for {shortened(model)}", "allow.unfreeze = true")
    elif is_reference(model) and not _belongs_to(app, model):
        yield Objection(f"{CODE} {shortened(model)}", line)
    elif is_pretrained(model) and not site.model_dir and (os.path.lexists(model) or not is_hub_id(model)):
        yield Objection(f"to read the folder {shortened(model)}", line)
    elif allow.models is not None:
        yield Objection(f"the model {shortened(model)}", line)
    if cut and allow.cuts is not None and cut not in allow.cuts:
        yield Objection(f"the cut {shortened(cut)}", adding("cuts", allow.cuts, cut))


def _to_the_columns(site: SiteFile, settings: ClientSettings) -> Iterator[Objection]:
    """A site whose file has `columns` takes none from a run. A column shows through any role that it has."""
    listed, usual = site.allow.columns, Columns()
    asked = settings.columns if site.columns == usual else usual
    named = asked.model_dump(exclude_defaults=True).items()
    own = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in named)
    own = f"columns = {{ {own} }}"

    def is_kept_back(name: str) -> bool:
        return listed is not None and column_name(name) not in map(column_name, listed)

    for role, name in asked:
        if not isinstance(name, str) or column_name(name) == getattr(usual, role):
            continue
        if role == "group" and settings.sends_sums:  # It decides whom the noise protects.
            yield Objection("to let the run name its column of patients", own)
        elif role == "id" and site.allow.samples and not settings.sends_sums:  # Samples count by their names.
            yield Objection("to let the run name its column of ids", own)
        elif name and is_kept_back(name):
            line = adding("columns", listed, name) if role in ("label", "text") else own
            yield Objection(f"the column {shortened(name)}", line)
    is_chosen = bool(site.dataset) or not asked.text == site.columns.text == usual.text
    is_hidden = is_kept_back(usual.text) or usual.text in map(column_name, site.columns.ignore)
    if settings.dataset == "text" and is_hidden and not is_chosen:
        yield Objection("to read its table as texts", 'dataset = "text"')


def _belongs_to(app: Path | None, reference: str) -> bool:
    module = reference.rpartition(":")[0]
    if not app or module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
        return False
    return PathFinder.find_spec(module.partition(".")[0], [str(app)]) is not None
