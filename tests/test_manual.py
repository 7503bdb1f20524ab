"""The manual as a whole: its links and its generated page."""

import re
from pathlib import Path

import pytest

from tools import settings_page

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        for title in re.findall(r"^#+ (.*)", prose, re.M)
    }


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: page.name
)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_readme_leads_to_every_page():
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()] == []


def test_the_settings_page_is_current_and_describes_every_setting():
    assert settings_page.PAGE.read_text() == settings_page.page(), "Run `make docs`."
    assert "| None |" not in settings_page.page()
