"""The manual's links lead somewhere, and the paths that it names exist."""

import re

import pytest

from tests.docs.manual import FENCE, PAGES
from tests.support.environment import SOURCE_FOLDER

LINK = re.compile(r"\]\((?!https://)([^)#]*)#?([^)]*)\)")
SOURCE_PATH = re.compile(r"`((?:bench|include|python|src|templates|tools)/[a-z0-9_./-]+)`")


def prose_of(path):
    return FENCE.sub("", path.read_text())


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    path = SOURCE_FOLDER / page
    return [(path.parent / file if file else path, anchor) for file, anchor in LINK.findall(prose_of(path))]


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in [*PAGES, "CHANGELOG.md"] for link in links_of(page)]
    assert len(links) > len(PAGES)
    broken = [
        f"{page}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES[1:])
def test_the_readme_links_to_every_page(page):
    assert (SOURCE_FOLDER / page, "") in links_of("README.md")


def test_every_source_path_exists():
    named = {path for page in PAGES for path in SOURCE_PATH.findall(prose_of(SOURCE_FOLDER / page))}
    assert named
    assert sorted(path for path in named if not (SOURCE_FOLDER / path).exists()) == []
