"""Keeps the names of tests in the manual true."""

import json
import re

from support.stage import SOURCE


def all_test_names(host):
    names = {case["name"] for case in json.loads(host.command("probe", "--list", "--json").stdout)}
    for path in (SOURCE / "tests").rglob("*.cpp"):
        names.update(map(".".join, re.findall(r"^TEST(?:_[FP])?\((\w+),\s+(\w+)\)", path.read_text(), re.M)))
    for path in (SOURCE / "tests").rglob("test_*.py"):
        names.update(re.findall(r"^def (test_\w+)", path.read_text(), re.M))
    return names


def test_each_must_names_tests_that_exist_or_gives_a_reason(host):
    text = (SOURCE / "docs/conformance.md").read_text()
    assert re.findall(r"^## RFC (\d+)", text, re.M) == ["5040", "5041", "5044", "6581", "7306"]
    cells = re.findall(r"^\| [\dAB][^|]*\|[^|]+\| (.*) \|$", text, re.M)
    assert len(cells) > 100
    assert {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)} - all_test_names(host) == set()
    assert [
        cell for cell in cells if not cell.startswith(("`", "Does not apply", "**Not met**", "As for"))] == []


def test_each_chelsio_quirk_names_tests_that_exist(host):
    named = set(re.findall(r"`(test_\w+)`", (SOURCE / "docs/chelsio.md").read_text()))
    assert named and named - all_test_names(host) == set()
