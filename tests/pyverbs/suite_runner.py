"""Runs rdma-core's pyverbs tests on weft0, less those for other vendors' devices.

usage: weft run python3 suite_runner.py [PART-OF-A-TEST-NAME...]

Each test gets its own process and a time limit, so a crash or a hang costs one result.
Prints "pass|fail|skip|crash|timeout NAME [DETAIL]" for each.
"""

import gzip
import importlib
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import unittest
from pathlib import Path

DEBIAN_TESTS = Path("/usr/share/doc/rdma-core/tests")
TIME_LIMIT = 90


def unpack(folder):
    folder.mkdir()
    for file in DEBIAN_TESTS.glob("*.py*"):
        if not re.match("test_(mlx5|efa|cuda)", file.name):
            data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            (folder / file.name.removesuffix(".gz")).write_bytes(data)


def use_loopback(test, device, port, gid):
    """The tests would look for the device's address under its PCI folder in sysfs, which it lacks."""
    test.args.append([device, port, gid, "127.0.0.1", "00:00:00:00:00:00"])


def cases(suite):
    for item in suite:
        yield from cases(item) if isinstance(item, unittest.TestSuite) else [item]


def run_here(case, pipe):
    os.setpgid(0, 0)
    os.dup2(2, 1)
    random.seed(case.id())
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    if problems := result.errors + result.failures:
        pipe.send(("fail", problems[0][1].strip().splitlines()[-1]))
    elif result.skipped:
        pipe.send(("skip", result.skipped[0][1]))
    else:
        pipe.send(("pass", ""))


def run_apart(case):
    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=run_here, args=(case, writer))
    process.start()
    writer.close()
    try:
        outcome = reader.recv() if reader.poll(TIME_LIMIT) else ("timeout", "")
    except EOFError:
        outcome = ("crash", "")
    os.killpg(process.pid, signal.SIGKILL)
    process.join()
    return outcome


def main():
    wanted = sys.argv[1:] or [""]
    with tempfile.TemporaryDirectory() as top:
        unpack(Path(top, "tests"))
        sys.path[:0] = [top, f"{top}/tests"]
        sys.argv[1:] = ["--dev", "weft0", "--gid", "0"]
        importlib.import_module("args_parser").parser.parse_args()
        importlib.import_module("tests.base").RDMATestCase._get_ip_mac = use_loopback
        for case in cases(unittest.defaultTestLoader.loadTestsFromModule(sys.modules["tests"])):
            name = case.id().removeprefix("tests.")
            if any(part in name for part in wanted):
                verdict, detail = run_apart(case)
                print(verdict, name, *detail.split(), flush=True)


if __name__ == "__main__":
    main()
