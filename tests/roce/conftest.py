"""Hosts on RoCE."""

import pytest

from support.network import Network
from support.roce import on_roce


@pytest.fixture
def roce(host):
    """This machine's loopback."""
    return on_roce(host)


@pytest.fixture
def roce_network(network):
    return Network(on_roce(network.a), on_roce(network.b))
