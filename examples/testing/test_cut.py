"""Cuts rping's connection while it runs. With weft in PATH: pytest test_cut.py"""

import json
import socket
import subprocess
import time
from pathlib import Path
from typing import Callable, Optional


def weft(*words: object) -> str:
    return subprocess.run(["weft", *map(str, words)], capture_output=True, text=True, check=True).stdout


def wait_for(condition: Callable[[], object]) -> object:
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline
    return result


def busy_qp(process: subprocess.Popen[bytes]) -> Optional[int]:
    reports = [json.loads(line) for line in weft("stat", "--json", "--interval", "10ms").splitlines()]
    qps = [qp for report in reports if report["pid"] == process.pid for qp in report["qps"]]
    return next((qp["number"] for qp in qps if qp["counters"]["send"]["messages"] >= 100), None)


def test_a_cut_ends_the_client_with_one_fatal_event(tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    rping = ["rping", "-a", "127.0.0.1", "-p", str(port), "-V"]
    counters = tmp_path / "counters.json"
    server = subprocess.Popen(["weft", "run", *rping, "-s"])
    client = subprocess.Popen(
        ["weft", "run", "--set=mpa.redial=20s", f"--set=stat.file={counters}", *rping, "-c"])
    try:
        weft("ctl", client.pid, "cut", wait_for(lambda: busy_qp(client)))
        client.wait(timeout=20)
    finally:
        client.kill()
        server.kill()

    totals = json.loads(counters.read_text())["totals"]
    assert totals["send"]["messages"] >= 100
    assert totals["fatal_events"] == 1 and totals["flushed"] >= 1
