"""The demo and the benchmark work, and CI's count cannot hide a failure."""

import json
import re
import sys

import pytest

from bench.pairs import median_interval
from bench.rows import rows_for
from harness.process import Process
from support.stage import SOURCE, copy_for_everyone


@pytest.fixture
def run_module(host):
    tools = copy_for_everyone(SOURCE / "tools", host.scratch / "tools")

    def run(module, *arguments):
        command = [sys.executable, "-Bm", module, host.build, *arguments]
        return host.spawn(*command, env={"PYTHONPATH": str(tools)}).wait(timeout=280)
    return run


def test_demo(run_module):
    output = run_module("harness.demo").stdout
    assert "rdma-ping-2" in output
    assert re.search(r"Send latency: \S+ us", output) and re.search(r"Write bandwidth: \S+ MiB/s", output)


def test_bench_runs_every_row(run_module, build):
    rows = {row["name"]: row for row in json.loads(run_module("bench", "--quick", "--json").stdout)["rows"]}
    assert list(rows) == [row.name for row in rows_for(build, is_root=False)]
    assert [name for name, row in rows.items() if row["baseline"] and not row["baseline"]["median"]] == []
    assert rows["Registering 1 TiB, added memory"]["met"]


def test_bench_prints_a_table(run_module):
    table = run_module("bench", "--only", "1 tib, time", "--rounds", 5).stdout
    assert re.search(r"(?m)^Registering 1 TiB, time +us +[\d.]+ \([\d.]+-[\d.]+\) +<= 1000 ", table)


@pytest.mark.parametrize("count, interval", [(4, None), (5, (0, 4)), (9, (1, 7)), (20, (5, 14))])
def test_the_interval_is_that_of_the_sign_tests_table(count, interval):
    assert median_interval(list(reversed(range(count)))) == interval


@pytest.mark.parametrize("failed_steps, second_case, last_line", [
    (0, "<testcase/>", "2 passed, 0 failed"),
    (1, "<testcase/>", "2 passed, 1 failed"),
    (1, "<testcase><failure/></testcase>", "1 passed, 1 failed"),
    (0, "<testcase><skipped/></testcase>", "1 passed, 1 failed"),
    (0, "<testcase status='notrun'/>", "1 passed, 1 failed"),
    (0, "<cut off", "0 passed, 1 failed"),
])
def test_ci_count(tmp_path, failed_steps, second_case, last_line):
    report = tmp_path / "report.xml"
    report.write_text(f"<testsuite><testcase/>{second_case}</testsuite>")
    count = Process([sys.executable, SOURCE / ".ci/count.py", failed_steps, report])
    assert count.wait(status=0 if last_line.endswith(" 0 failed") else 1).stdout.splitlines()[-1] == last_line
