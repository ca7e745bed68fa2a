"""Links between the pages, and the blocks that the benchmarks fill."""

import re
from collections import Counter

import pytest

from benchmarks.report import fill

from .support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\(([^):\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text("# A `b`, c\n[1](#a-b-c) [2](a.md#d) [3](e.md)")
    assert list(broken_links(page)) == ["a.md#d", "e.md"]


def test_no_two_blocks_share_a_name():
    names = Counter(name for page in PAGES for name in re.findall(r"<!-- (.*) -->", prose_of(page)))
    assert [name for name, count in names.items() if count > 1] == ["end"]


def test_a_block_is_filled_on_the_page_that_has_it(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.md").write_text(f"<!-- {name} -->\nold\n<!-- end -->\n")
    fill(tmp_path, "b", "new")
    assert [(tmp_path / f"{name}.md").read_text().split()[3] for name in "ab"] == ["old", "new"]
    with pytest.raises(AssertionError, match="0 blocks named c"):
        fill(tmp_path, "c", "new")
