"""The links in the README and in docs/ lead somewhere. reference/test_docs.py runs the pages' code."""

from urllib.parse import unquote, urlsplit

import pytest

from support.pages import PAGES, ROOT, anchors, links


def local_links(page):
    """Each link within the repository: its text, the file that it names, and its anchor."""
    for link in links(page):
        url = urlsplit(link)
        if not url.scheme:
            yield link, (page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, target, anchor in local_links(page)
        if not target.exists() or (anchor and (target.suffix != ".md" or anchor not in anchors(target)))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file_and_its_heading(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    linked = {target for _, target, _ in local_links(ROOT / "README.md")}
    assert [page.name for page in PAGES if page.name != "README.md" and page.resolve() not in linked] == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# Users' `text`\n## Twice\n## Twice\n```sh\n# comment\n```", encoding="utf-8")
    good = ["other.md", "other.md#users-text", "other.md#twice-1", "#here", "https://example.com/absent#absent"]
    bad = ["absent.md", "other.md#twice-2", "other.md#comment", "other.md#here", "#users-text"]
    table = "".join(f"| [link]({link}) |\n" for link in good + bad)
    page = tmp_path / "page.md"
    page.write_text(f"# Here\n\n| Links |\n|---|\n{table}\n![image](absent.png)", encoding="utf-8")
    assert broken_links(page) == [*bad, "absent.png"]
