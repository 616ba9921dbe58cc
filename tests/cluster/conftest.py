import pytest


@pytest.fixture(params=["iwarp", "roce"])
def protocol(request):
    return request.param


@pytest.fixture
def idle_cluster(host):
    """Starts a cluster whose hosts wait for `weft cluster exec`."""
    def start(*options):
        cluster = host.spawn(host.weft, "cluster", *options, "--launch", "sh", "-c",
                             "echo ready; exec sleep 100")
        return cluster.wait_for_output("node0: ready")
    return start
