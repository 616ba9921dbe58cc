"""These programs look at every interface, and libfabric passes over loopback, so they run in namespaces."""

import pytest

from apps.cluster import BOTH, Cluster
from support.network import Network
from support.paths import TRANSPORTS, assert_took, reports_in


@pytest.fixture(params=TRANSPORTS)
def on_path(network, request):
    """Makes a cluster of two hosts, or of one whose processes share memory."""
    hosts = network if request.param == "wire" else Network(network.a, network.a)
    yield lambda protocol: Cluster.on(hosts, protocol, TRANSPORTS[request.param])
    assert_took(request.param, reports_in(network.a.scratch / "counters.json"))


@pytest.fixture(params=BOTH)
def cluster(on_path, request):
    """On each protocol in turn."""
    return on_path(request.param)


@pytest.fixture
def iwarp(network):
    return Cluster.on(network, "iwarp")


@pytest.fixture
def roce(on_path):
    return on_path("roce")
