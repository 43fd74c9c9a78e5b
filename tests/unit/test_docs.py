"""The Markdown files' links lead somewhere, their fixes can be copied, and the README lists every page."""

import re
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
MANUAL = sorted(REPO.glob("docs/*.md"))
PAGES = [*sorted(REPO.glob("*.md")), *MANUAL, *sorted(REPO.glob("roles/*/*.md"))]


def without_code_blocks(text):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", text)


def relative_links(text):
    prose = re.sub(r"`[^`\n]*`", "", without_code_blocks(text))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose)
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page):
    """Return the ids that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", without_code_blocks(page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in relative_links(page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_fix_can_be_copied_from_the_troubleshooting_page():
    page = (REPO / "docs/troubleshooting.md").read_text()
    assert '`"zero_optimization": {"stage": 1}`' in page
    assert not re.search(r"\{\{|\{\w+\}", page)


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A job's `state`\n```sh\n# comment\n```\n"
        "[`good`](#a-jobs-state), [file](gone.md), [heading](page.md#comment), [web](https://example.org), `x[0](y)`\n"
    )
    assert broken_links(page) == ["gone.md", "page.md#comment"]


def test_the_readmes_table_lists_every_page():
    table = (REPO / "README.md").read_text().partition("\n## Manual\n")[2]
    listed = [REPO / link for link in relative_links(table) if link.startswith("docs/")]
    assert sorted(listed) == MANUAL
