"""These programs look at every interface, and libfabric passes over loopback, so they run in namespaces."""

import pytest

from apps.cluster import BOTH, Cluster


@pytest.fixture(params=BOTH)
def cluster(network, request):
    """On each protocol in turn."""
    return Cluster.on(network, request.param)


@pytest.fixture
def iwarp(network):
    return Cluster.on(network, "iwarp")


@pytest.fixture
def roce(network):
    return Cluster.on(network, "roce")
