"""Runs the scenarios of this folder's C files, and the soak's node."""

import json

import pytest

from support.roce import on_roce


@pytest.fixture(params=["iwarp", "roce"])
def either(request, host):
    """Loopback, once for each protocol."""
    return on_roce(host) if request.param == "roce" else host


@pytest.fixture
def start_scenario(port):
    def start(host, name, *variant, under=(), **how):
        program = host.build / "tests/trust/scenarios"
        return host.start(*under, program, host.address, port, name, *variant, **how)
    return start


@pytest.fixture
def scenario(start_scenario):
    def run(*what, **how):
        process = start_scenario(*what, **how).wait()
        assert "done" in process.stdout.splitlines()
        return process
    return run


class Node:
    """tools/soak/node.c lists the orders."""

    def __init__(self, process):
        self.process = process

    def ask(self, order):
        lines = self.process.stdout.count("\n")
        self.process.send_line(order)
        self.process.wait_until(lambda: self.process.stdout.count("\n") > lines, f"answering '{order}'")
        return json.loads(self.process.stdout.splitlines()[-1])

    def await_report(self, condition, what):
        self.process.wait_until(lambda: condition(self.ask("report")), what)
        return self.ask("report")


@pytest.fixture
def node(port):
    def start(host, server=None, size=65536, **how):
        program = host.build / "tools/soak/soak_node"
        return Node(host.start(program, (server or host).address, port, size, **how))
    return start
