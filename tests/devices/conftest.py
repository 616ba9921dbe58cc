import pytest


@pytest.fixture
def ask(build):
    return build / "tests/devices/ask"


@pytest.fixture
def rails(network):
    """Gives both hosts a second link, rail1, at 198.51.100.1 and .2."""
    network.a.as_root("ip", "link", "add", "rail1", "type", "veth",
                      "peer", "rail1", "netns", network.b.namespace)
    for number, host in enumerate((network.a, network.b), 1):
        host.as_root("sh", "-ec", f"ip address add 198.51.100.{number}/24 dev rail1; ip link set rail1 up")
    for host in (network.a, network.b):
        host.as_root("sh", "-c", "until ip link show rail1 | grep -q 'state UP'; do sleep 0.01; done")
    return network
