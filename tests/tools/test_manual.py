"""Whatever the manual links to or names exists."""

import json
import re

from support.stage import SOURCE

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").rglob("*.md"))]
FOLDERS = [".ci", "core", "ddp_rdmap", "docs", "examples", "mpa", "provider", "roce", "tests", "tools",
           "trace", "transport"]
FILES = [path for folder in FOLDERS for path in (SOURCE / folder).rglob("*") if path.is_file()]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def missing(pattern, exists, read=prose_of):
    """Each match in the manual for which `exists(page, *groups)` does not hold."""
    matches = [(page, match) for page in PAGES for match in re.finditer(pattern, read(page))]
    assert matches
    return [f"{page.name}: {match[0]}" for page, match in matches if not exists(page, *match.groups())]


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def all_test_names(host):
    names = {case["name"] for case in json.loads(host.command("probe", "--list", "--json").stdout)}
    for path in (SOURCE / "tests").rglob("*.cpp"):
        names.update(map(".".join, re.findall(r"^TEST(?:_[FP])?\((\w+),\s+(\w+)\)", path.read_text(), re.M)))
    for path in (SOURCE / "tests").rglob("test_*.py"):
        names.update(re.findall(r"^def (test_\w+)", path.read_text(), re.M))
    return names


def test_links_lead_to_files_and_headings():
    def exists(page, path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert missing(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", exists) == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text())
    assert sorted(listed) == sorted(page.name for page in (SOURCE / "docs").glob("*.md"))


def test_named_files_exist():
    # `tools/test_x` is a test in tests/tools.
    path = rf"(?<![\w/.-])((?:{'|'.join(map(re.escape, FOLDERS))})/(?!test_)[\w./-]*[\w/])"
    assert missing(path, lambda _, name: (SOURCE / name).exists(), read=lambda page: page.read_text()) == []
    assert missing(r"`([\w/]+\.(?:c|cpp|hpp|py))`",
                   lambda _, name: any(file.match(name) for file in FILES)) == []


def test_named_functions_are_in_their_files():
    def exists(_, function, path):
        return (SOURCE / path).is_file() and re.search(rf"\b{function}(\(| =)", (SOURCE / path).read_text())

    assert missing(r"`(\w+)`\s+in\s+[`\[](\w+/[\w/]+\.[ch]pp)", exists) == []


def test_named_tests_and_settings_exist(host):
    settings = set(re.findall(r"(?m)^\| `([\w.]+)`", host.command("settings", "--markdown").stdout))
    names = all_test_names(host) | settings | {"Suite.Case"}  # That one explains the form.
    groups = "|".join({name.partition(".")[0] for name in names if "." in name})
    assert missing(r"`(?:\w+/)?(test_\w+|[A-Z]\w+\.[A-Z]\w+)`", lambda _, name: name in names) == []
    assert missing(rf"`((?:{groups})\.(?!pcap)[\w-]+)[`=]", lambda _, name: name in names) == []
    assert missing(r"--set ([a-z][\w.]*)=", lambda _, name: name in settings,
                   read=lambda page: page.read_text()) == []


def test_each_must_names_tests_that_exist_or_gives_a_reason(host):
    text = (SOURCE / "docs/conformance.md").read_text()
    assert re.findall(r"^## RFC (\d+)", text, re.M) == ["5040", "5041", "5044", "6581", "7306"]
    cells = re.findall(r"^\| [\dAB][^|]*\|[^|]+\| (.*) \|$", text, re.M)
    assert len(cells) > 100
    assert {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)} - all_test_names(host) == set()
    assert [
        cell for cell in cells if not cell.startswith(("`", "Does not apply", "**Not met**", "As for"))] == []
