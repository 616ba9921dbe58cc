"""Runs `weft probe`, and the programs that it talks to."""

import json
import re

# Only a hang should reach these, however loaded the machine is.
PATIENT = ["--timeout", "60s", "--wait", "60s"]


def start_target(host, port, **how):
    return host.start(host.build / "tools/cli/probe/target", port, **how).wait_for_listener(port)


def start_probe(host, *arguments):
    return host.spawn(host.weft, "probe", "--json", *arguments)


def suggested_command(probe):
    """What the probe tells its user to run on the peer."""
    probe.wait_for_output("; done\n")
    return re.search(r"while true.*done", probe.stderr)[0]


def report_of(probe, status=None, **how):
    return json.loads(probe.wait(status, **how).stdout)


def verdicts(report):
    return {case["name"]: case["verdict"] for case in report["cases"]}


def other_than(report, *expected):
    return {case["name"]: case["detail"] for case in report["cases"] if case["verdict"] not in expected}
