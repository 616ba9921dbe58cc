"""Runs the scenarios of this folder's C files, and the soak's node."""

import pytest

from support.node import Node
from support.roce import on_roce


@pytest.fixture
def host(host):
    host.settings["transport"] = "sockets"
    return host


@pytest.fixture(params=["iwarp", "roce", "iwarp-memory", "roce-memory"])
def either(request, host):
    """This host, once for each protocol on each path."""
    if request.param.endswith("memory"):
        host.settings["transport"] = "auto"
    return on_roce(host) if request.param.startswith("roce") else host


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


@pytest.fixture
def node(port):
    def start(host, server=None, size=65536, **how):
        program = host.build / "tools/soak/soak_node"
        return Node(host.start(program, (server or host).address, port, size, **how))
    return start
