import shutil
import tomllib

import pytest
from pydantic import ValidationError

from healsplit_flwr.config import load_settings
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.hub.files import find_folder
from healsplit_flwr.models.hub.recipe import Step
from healsplit_flwr.site.policy import objections
from tests.helpers.hosts_main_server import SITES
from tests.helpers.sites import deploy

OPEN = 'release = "smashed-data"'
DINO = "facebook/dinov2-small"
ONLY_DINO = f'allow.models = ["{DINO}"]'
ONLY_AGE = 'allow.columns = ["age"]'


def refused(lines, settings, app=None):
    site = SiteFile(**tomllib.loads("\n".join(['name = "a"', 'main-server = "h:1"', *lines])))
    return list(objections(site, load_settings(settings).for_clients(), app=app))


@pytest.mark.parametrize(
    ("lines", "settings", "what"),
    [
        ([], {}, "to send smashed data"),
        *(
            (
                [],
                {"dataset": rows, "release": "sums"},
                f"to let the run decide that its data is a {rows} file",
            )
            for rows in ("table", "text")
        ),
        ([OPEN], {"model": "os:abort"}, "to run the code 'os:abort'"),
        ([OPEN], {"model": "/srv/mine.py:halves"}, "to run the code '/srv/mine.py:halves'"),
        ([OPEN], {"dataset": "mine:load"}, "to run the code 'mine:load'"),
        ([OPEN], {"model": "/srv/models"}, "to read the folder '/srv/models'"),
        ([OPEN, ONLY_DINO], {}, "the model 'cnn'"),
        ([OPEN, ONLY_DINO], {"model": DINO, "unfreeze": True}, f"other weights for '{DINO}'"),
        ([OPEN, 'allow.cuts = ["features"]'], {"model": DINO, "cut": "stem"}, "the cut 'stem'"),
        ([OPEN, 'allow.cuts = ["block2"]'], {}, "the cut 'block1'"),
        ([OPEN, 'allow.columns = ["age"]'], {"dataset": "table", "columns.label": "HIV"}, "the column 'HIV'"),
        *(
            ([OPEN, ONLY_AGE], {"dataset": "table", f"columns.{role}": "hiv"}, "the column 'hiv'")
            for role in ("group", "id", "split", "site", "true-label")
        ),
        ([OPEN, ONLY_AGE], {"dataset": "text"}, "to read its table as texts"),
        ([OPEN, 'columns.ignore = ["Text"]'], {"dataset": "text"}, "to read its table as texts"),
        ([OPEN, "allow.samples = 9"], {"columns.id": "age"}, "to let the run name its column of ids"),
    ],
)
def test_each_refusal_comes_with_the_line_that_lifts_it(lines, settings, what):
    (objection,) = refused(lines, settings)
    assert objection.what == what
    others = [line for line in lines if line.split()[0] != objection.line.split()[0]]
    assert not refused([*others, objection.line], settings)


def test_a_hub_model_needs_no_line_unless_its_name_is_a_folder_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = load_settings({"model": DINO}).for_clients()
    site = SiteFile(name="a", main_server="h:1", release="smashed-data")
    assert not list(objections(site, settings))
    (tmp_path / DINO).mkdir(parents=True)
    assert [each.what for each in objections(site, settings)] == [f"to read the folder '{DINO}'"]


def test_an_approved_app_vouches_for_its_own_modules_alone(tmp_path):
    (tmp_path / "task.py").touch()
    assert not refused([OPEN], {"model": "task:halves"}, tmp_path)
    for model in ("os:abort", f"{tmp_path}/../other.py:halves", "task.py:halves"):
        assert refused([OPEN], {"model": model}, tmp_path)


@pytest.mark.parametrize("step", [{"folder": "../../other"}, {"activation": "Transformer"}])
def test_a_recipe_names_no_other_folder_or_layer(step):
    with pytest.raises(ValidationError):
        Step(**step)


def test_a_models_index_names_no_file_outside_it(tmp_path):
    (model := tmp_path / "model").mkdir()
    for path in (model / "config.json", model / "model-1.safetensors", tmp_path / "other.safetensors"):
        path.touch()
    (index := model / "model.safetensors.index.json").write_text(
        '{"weight_map": {"w": "model-1.safetensors"}}'
    )
    assert find_folder(str(model)) == model
    index.write_text('{"weight_map": {"w": "../other.safetensors"}}')
    with pytest.raises(HealSplitError):
        find_folder(str(model))


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ("[labels]\nallow.samples = 500", r"allow stands below \[labels\]"),
        ("[labels]\nprivacy.epsilon = 1", r"privacy stands below \[labels\]"),
        (f"[allow]\n{OPEN}", r"release stands below \[allow\]"),
        ('allow.columns = "age, sex"', "expected a list"),
    ],
)
def test_a_misplaced_or_misspelled_line_is_refused(tmp_path, lines, told):
    (path := tmp_path / "site.toml").write_text(f'name = "a"\nmain-server = "h:1"\n{lines}')
    with pytest.raises(HealSplitError, match=told):
        SiteFile.read(path)
    path.write_text('name = "a"\nmain-server = "h:1"\n[labels]\nallow = "yes"\nrelease = "no"')
    assert len(SiteFile.read(path).labels) == 2


def test_an_order_cannot_give_an_allowed_model_other_layers(sites, vit, tmp_path):
    config = shutil.copytree(vit, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('"num_hidden_layers": 3', '"num_hidden_layers": 1'))
    for name in SITES:
        sites.set(name, model_dir=vit)
    with pytest.raises(HealSplitError, match=r"layers of .* here are not the run's"):
        deploy(sites, tmp_path / "run", model=str(config.parent), rounds=1)
    assert not any(sites.batches.values())


def test_a_sites_own_reader_is_found_beside_its_file(tmp_path):
    (tmp_path / "site.toml").write_text('name = "a"\nmain-server = "h:1"\ndataset = "reader.py:load"')
    assert SiteFile.read(tmp_path / "site.toml").dataset == f"{tmp_path}/reader.py:load"
