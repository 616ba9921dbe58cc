"""The two paths between processes of one host, and the counters' proof of which one a test took."""

import json
import re
from pathlib import Path
from typing import Any

from harness.process import Process

TRANSPORTS = {"memory": "auto", "wire": "sockets"}


def reports_in(file: Path) -> list[dict[str, Any]]:
    """What each process that has exited wrote to `stat.file`."""
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def assert_took(path: str, reports: list[dict[str, Any]]) -> None:
    """RoCE's connection requests and multicast always take the wire."""
    for report in reports:
        sent, device = report["totals"]["out"]["bytes"], report["device"]
        if path == "wire":
            assert device.get("memory_bytes_sent", 0) == 0, report
        elif sent:
            assert device["memory_bytes_sent"] > min(sent, device["wire_bytes_sent"]), report


def resident_in_rings(process: Process) -> int:
    smaps = Path(f"/proc/{process.pid}/smaps").read_text()
    return 1024 * sum(map(int, re.findall(r"weft-ring.*\n(?:.*\n)*?Rss: +(\d+)", smaps)))
