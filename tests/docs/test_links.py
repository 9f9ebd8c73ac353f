import re

import pytest
from documentation import PAGES, get_page_name, read_prose
from support import REPOSITORY


def iter_links(page):
    """Yield the file and the anchor of each relative link in `page`."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def get_anchors(page):
    """Return the anchors that GitHub generates for the headings in `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_link_targets_exist(page):
    broken_links = [
        f"{path.name}#{anchor}"
        for path, anchor in iter_links(page)
        if not path.exists() or (anchor and anchor not in get_anchors(path))
    ]
    assert broken_links == []


@pytest.mark.parametrize("index", [REPOSITORY / "README.md", REPOSITORY / "docs" / "README.md"], ids=get_page_name)
def test_index_links_to_every_page(index):
    linked_paths = {index, *(path for path, _ in iter_links(index))}
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if page not in linked_paths] == []
