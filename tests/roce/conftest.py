"""Hosts on RoCE."""

import pytest

from support.network import Network
from support.roce import on_roce


@pytest.fixture
def roce(host):
    """This machine's loopback, on the wire unless the test has named `path` first."""
    return on_roce(host, transport=host.settings.get("transport", "sockets"))


@pytest.fixture
def roce_network(network):
    return Network(on_roce(network.a, transport="sockets"), on_roce(network.b, transport="sockets"))
