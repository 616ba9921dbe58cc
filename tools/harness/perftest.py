"""Command lines for perftest's programs, and the tables that they print."""

import re
from typing import Sequence

_LATENCY_COLUMNS = ("bytes", "iterations", "min", "max", "median", "mean", "deviation", "p99", "p99.9")
_BANDWIDTH_COLUMNS = ("bytes", "iterations", "peak", "MiB/s", "M/s")


def commands(
    program: str, options: Sequence[object], port: int, address: str = "127.0.0.1"
) -> tuple[list[object], list[object]]:
    """The server's and the client's. -R connects through librdmacm; -F tolerates a changing clock rate."""
    server = [program, "-R", "-F", "-p", port, *options]
    return server, [*server, address]


def results(output: str) -> list[dict[str, float]]:
    """One row for each message size. Latencies are in microseconds."""
    rows = []
    for line in output.splitlines():
        cells = line.split()
        for columns in (_LATENCY_COLUMNS, _BANDWIDTH_COLUMNS):
            if re.match(r"\s*\d+\s+\d+\s", line) and len(cells) == len(columns):
                rows.append(dict(zip(columns, map(float, cells))))
    return rows
