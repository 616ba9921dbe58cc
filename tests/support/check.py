"""Reads what `weft run --check` prints."""

import re

from harness.process import Process


def findings(process: Process) -> set[str]:
    return set(re.findall(r"(?m)^weft: check: (\S+) in \S+\[\d+\]: ", process.stderr))


def summary(process: Process) -> str:
    match = re.search(rf"(?m)^weft: check: summary of \S+\[{process.pid}\]: (.*)", process.stderr)
    assert match, process.describe()
    return match[1]
