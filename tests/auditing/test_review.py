"""The findings page in a real browser, from the first key to the run that applies the saved file."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import healsplit_flwr
from healsplit_flwr.auditing.files import write_site_findings
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.config import load_settings
from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.types import Findings
from tests.helpers.local import run_locally
from tests.helpers.pretrained import shop_settings
from tests.helpers.rows import patients

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
HOSTILE = ["=1+1", '</script><img src=x onerror="document.title=1">', 'a, "b"; ü']


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def saved(page):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(name := download.value.suggested_filename)
    return str(Path(name).resolve())


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def current(page):
    return page.locator("article:focus figcaption small").first.text_content()


def labels_in_use(data):
    return {data.name(index): data.task.classes[data.labels[index]] for index in data.in_use}


def opened(page, data, issues):
    """Row n has the nth of `issues`, a falling score, and the suggestion of the class before its own."""
    samples, rows = data.subset(range(len(data.labels))), torch.arange(len(issues))
    suggested = (torch.from_numpy(data.labels)[rows] - 1) % len(data.task.classes)
    found = Findings(rows, torch.tensor([*map(ISSUES.index, issues)]), suggested, 1 - rows / 3 / len(rows))
    table = write_site_findings(SiteFindings("bern", samples, samples.labels, found), Path.cwd() / "findings")
    page.goto(table.with_suffix(".html").as_uri())


def texts(count, **options):
    lines = {"text": [f"{HOSTILE[1]} {row}" for row in range(count)], "label": HOSTILE * (count // 3)}
    pd.DataFrame(lines).assign(id=[f"@{row}" for row in range(count)]).to_csv("texts.csv", index=False)
    chosen = {"columns": {"id": "id"}, "correct_test": True} | options
    return load_dataset(DataSettings(dataset="text", data_dir="texts.csv", **chosen))


def test_a_review_by_keyboard_gives_a_file_that_the_next_run_applies(page, control, messy, vit):
    root = shutil.copytree(messy[0], Path.cwd() / "shops")
    shutil.copy(root / "bern/green/photo-green-07.png", root / "bern/green/again.png")
    healsplit_flwr.audit(root, model=vit, out="audit", progress=False)
    page.goto(Path("audit/findings/bern.html").resolve().as_uri())
    chosen = shop_settings(root, vit, rounds=1) | {"correct-test": True}
    expected = labels_in_use(
        load_dataset(DataSettings(dataset="folder", data_dir=str(root), partition="site"))
    )

    press(page, "f w Escape")  # The issue "wrong label".
    for keys, label in [("a", "red"), ("r", "blue"), ("l y e Enter", "yellow"), ("a u ArrowRight", "blue")]:
        expected[current(page)] = label
        press(page, keys)
    del expected[current(page)]
    press(page, "x")
    page.reload()
    press(page, "f d Escape")
    pair = page.locator("article:focus figcaption small:first-of-type").all_text_contents()
    assert sorted(pair) == ["bern/green/again.png", "bern/green/photo-green-07.png"]
    assert page.locator("article:focus img").evaluate_all("all => all.map(i => i.naturalWidth)") == [32, 32]
    del expected[current(page)]
    press(page, "a a")
    assert "last copy" in page.text_content("#notice")

    folder = run_locally(control, "run", chosen | {"corrections": saved(page)})
    assert labels_in_use(plan_simulation(folder.settings()).dataset) == expected


def test_two_sites_that_both_accept_a_duplicate_keep_one_copy(page, messy, vit):
    root, copies = shutil.copytree(messy[0], Path.cwd() / "shops"), ["bern/green/photo-green-07.png"]
    other = max(site.name for site in root.iterdir())
    copies.append(f"{other}/green/again.png")
    shutil.copy(*(root / name for name in copies))
    healsplit_flwr.audit(root, model=vit, out="audit", progress=False)
    Path("reviews").mkdir()
    for site in ("bern", other):
        page.goto(Path(f"audit/findings/{site}.html").resolve().as_uri())
        page.click("#all")
        shutil.move(saved(page), "reviews")
    settings = DataSettings(
        dataset="folder", data_dir=str(root), partition="site", corrections="reviews", correct_test=True
    )
    assert len(labels_in_use(load_dataset(settings)).keys() & set(copies)) == 1


def test_filters_the_mouse_and_a_users_text(page):
    expected = labels_in_use(data := texts(300))
    opened(page, data, ["label", "outlier"] * 100)
    assert page.locator("article").count() == 60 and not page.locator("img").count()
    assert page.locator("q").first.text_content() == f"{HOSTILE[1]} 0"
    page.select_option("#issue", "label")
    page.select_option("#label", HOSTILE[1])
    page.fill("#score", "0.9")
    page.get_by_role("button", name="Reject").nth(1).click()
    page.click("#all")
    expected |= {f"@{row}": HOSTILE[2] for row in range(4, 61, 6) if row != 10}
    page.select_option("#issue", "outlier")
    page.get_by_role("button", name="Label", exact=True).first.click()
    page.get_by_role("button", name=HOSTILE[0]).click()
    expected["@1"] = HOSTILE[0]
    assert labels_in_use(texts(300, corrections=saved(page))) == expected

    opened(page, data, ["label", "outlier", "corrupt", "corrupt", "label"])  # A later run's page.
    assert page.text_content("#progress") == "2 corrected, 0 rejected, 3 open"


def test_a_row_shows_as_it_was_written_and_fits_a_phone(page):
    table = patients(120).assign(weight=1234567.25)
    table.loc[0, "pain"] = "Now and Then"
    table.to_csv("rows.csv", index=False)
    chosen = {"dataset": "table", "data-dir": "rows.csv", "clients": 3}
    page.set_viewport_size({"width": 340, "height": 700})
    opened(page, plan_simulation(load_settings(chosen)).dataset, ["outlier", "duplicate"])
    assert {"pain: Now and Then", "weight: 1234567.25"} < {
        *page.locator("q").first.text_content().splitlines()
    }
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_a_browser_that_stores_nothing_says_so_and_still_saves(page):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    opened(page, texts(30), ["outlier"])
    press(page, "a")
    assert "cannot keep your choices" in page.text_content("#notice")
    assert "@0" not in labels_in_use(texts(30, corrections=saved(page)))


@pytest.mark.slow
def test_every_finding_among_100000_samples_is_reached_and_saved(page):
    opened(page, data := texts(100_002), ["label"] * 40_000)
    press(page, "PageDown PageDown r")
    page.click("#all")
    page.reload()
    assert page.locator("*").count() < 2000
    changed = texts(100_002, corrections=saved(page)).labels != data.labels
    assert changed.nonzero()[0].tolist() == [row for row in range(40_000) if row != 120]
