"""Each job of `tools/dev soak`, at a small scale."""

import sys

import pytest

from support.stage import SOURCE

SCALES = {"cycles": 0.01, "crowd": 0.05, "fates": 0.016, "mixed": 0.001, "races": 0.04}


@pytest.mark.parametrize("job, place", [
    *((job, place) for job in SCALES for place in ("iwarp", "roce")), ("cycles", "dpdk-iwarp")])
def test_soak(host, job, place):
    command = [sys.executable, "-Bm", "soak", host.build, "--job", job, "--on", place, "--scale", SCALES[job]]
    output = host.spawn(*command, env={"PYTHONPATH": str(SOURCE / "tools")}, user=0).wait(timeout=280).stdout
    if "is left out" in output:
        pytest.skip(output)
    assert output.startswith(f"{job} on {place}: ")
