"""The generated tables are current, and the links in the docs resolve."""

import re
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from docs import generate
from taxi_assets.cli import main
from taxi_assets.core.checks.registry import CHECKS
from taxi_assets.store.status import MonthStatus

CHECKOUT = Path(__file__).resolve().parents[2]
README = CHECKOUT / "README.md"
PAGES = [README, CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
REFERENCE_PAGES = sorted((CHECKOUT / "docs" / "reference").glob("*.md"))


def read_page(page):
    return page.read_text(encoding="utf-8")


def get_page_id(page):
    return page.relative_to(CHECKOUT).as_posix()


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse(read_page(page))


def list_links(page):
    """Return the file and the anchor of each relative link or image in `page`."""
    children = [child for token in parse_page(page) for child in token.children or ()]
    urls = [child.attrGet("href") or child.attrGet("src") for child in children]
    parts = [url.partition("#") for url in urls if url and "://" not in url]
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, _, anchor in parts]


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings in `page`."""
    tokens = parse_page(page)
    headings = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page):
    return [
        (target, anchor)
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]


@pytest.mark.parametrize("page", REFERENCE_PAGES, ids=get_page_id)
def test_generated_tables_are_current(page):
    text = read_page(page)
    assert text == generate.render_page(text), "Run `python -m docs.generate`."


def test_reference_contains_each_generated_table_once():
    text = "".join(map(read_page, REFERENCE_PAGES))
    names = [match["name"] for match in generate.GENERATED_REGION.finditer(text)]
    assert sorted(names) == sorted(generate.create_tables())


def test_render_page_replaces_only_the_marked_region():
    page = "before\n<!-- BEGIN GENERATED: settings -->\noutdated\n<!-- END GENERATED -->\nafter"
    rendered = generate.render_page(page)
    assert rendered.startswith("before\n<!-- BEGIN")
    assert rendered.endswith("GENERATED -->\nafter")
    assert "| `test_days` | `7` |" in rendered
    assert "outdated" not in rendered


def test_each_check_has_a_remedy():
    page = read_page(CHECKOUT / "docs" / "reference" / "checks.md")
    remedies = page.split("\n## Remedies")[1].split("\n## ")[0]
    assert [name for name in CHECKS if f"`{name}`" not in remedies] == []


def test_command_reference_names_each_command_option_and_status_key():
    page = read_page(CHECKOUT / "docs" / "reference" / "commands.md")
    parameters = [parameter for command in main.commands.values() for parameter in command.params]
    options = [name for parameter in parameters for name in parameter.opts if name.startswith("--")]
    names = [*main.commands, *options, *MonthStatus.__struct_encode_fields__]
    assert [name for name in names if not re.search(rf"[`\[]{name}[`\] ]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_find_broken_links_reports_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `as_of` call\n\n[valid](#the-as_of-call) [invalid](#comment) ![image](absent.png)\n"
        "```sh\n# comment\n```\n"
    )
    assert find_broken_links(page) == [(page, "comment"), (tmp_path / "absent.png", "")]


def test_readme_links_to_each_page():
    linked_files = {README, *(target for target, _ in list_links(README))}
    assert [get_page_id(page) for page in PAGES if page not in linked_files] == []
