"""rdma-core's own tests pass, except those that common.toml and the protocol's list explain."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from support.stage import copy_for_everyone

HERE = Path(__file__).parent


def listed_in(name):
    groups = tomllib.loads((HERE / f"{name}.toml").read_text())["group"]
    vague = [group["reason"] for group in groups if re.search(group.get("says", ""), "Some other failure")]
    assert not vague, "each group's `says` must name the message that it expects"
    return {test: group for group in groups for test in group["tests"]}


def is_expected(verdict, detail, group):
    if verdict == "pass":
        return not group or group.get("may_pass", False)
    return bool(group and verdict in ("fail", "skip") and re.search(group["says"], detail))


@pytest.mark.parametrize("protocol, path", [
    ("auto", "memory"), ("iwarp", "wire"), ("roce", "wire"),
    *(pytest.param(*case, marks=pytest.mark.long)
      for case in [("auto", "wire"), ("iwarp", "memory"), ("roce", "memory")])], indirect=["path"])
def test_rdma_core_suite(host, path, network, protocol):
    exceptions = listed_in("common") | listed_in(protocol)
    host = replace(network.a, settings=host.settings)  # The rdma_cm tests have a fixed port.
    runner = copy_for_everyone(HERE / "suite_runner.py", host.scratch / "suite_runner.py")
    output = host.run("/usr/bin/python3", runner, settings={"protocol": protocol}, timeout=280).stdout
    results = re.findall(r"^(\w+) (\S+) ?(.*)", output, re.MULTILINE)

    # Each release of rdma-core adds and renames tests, and the lists cover those of 44 and 56.
    ran = {name for _, name, _ in results}
    assert not [group["reason"] for group in exceptions.values()
                if not ran & set(group["tests"]) and not group.get("only_newer")]
    surprises = [f"{verdict} {name} {detail}" for verdict, name, detail in results
                 if not is_expected(verdict, detail, exceptions.get(name))]
    assert not surprises, "\n".join(surprises)
    if protocol != "iwarp":
        passed = {name for verdict, name, _ in results if verdict == "pass"} | listed_in(protocol).keys()
        assert passed > set((HERE / "rxe-passes.txt").read_text().splitlines()[1:])
