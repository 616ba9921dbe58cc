"""Two hosts in network namespaces of their own, joined by a veth pair."""

import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Iterator

from support.host import Host


@dataclass
class Network:
    a: Host
    b: Host

    def set_mtu(self, mtu: int) -> None:
        for host in (self.a, self.b):
            host.as_root("ip", "link", "set", host.interface, "mtu", mtu)


def _bring_up(host: Host) -> None:
    host.as_root("sh", "-ec", f"""
        ip link set lo up
        ip address add {host.address}/24 dev {host.interface}
        ip address add {host.address6}/64 dev {host.interface} nodad
        ip link set {host.interface} up""")


def _wait_for_carrier(host: Host) -> None:
    """The kernel starts a link's queue a moment after both ends are up, and drops packets until then."""
    host.as_root("sh", "-c", f"until ip link show {host.interface} | grep -q 'state UP'; do sleep 0.01; done")


@contextmanager
def veth_network(outside: Host) -> Iterator[Network]:
    name = f"weft-{secrets.token_hex(4)}"
    a, b = (
        replace(outside, namespace=f"{name}-{number}", interface="veth0", settings={},
                address=f"192.0.2.{number}", address6=f"2001:db8::{number}")
        for number in (1, 2))
    with ExitStack() as cleanup:
        for host in (a, b):
            outside.as_root("ip", "netns", "add", host.namespace)
            cleanup.callback(outside.as_root, "ip", "netns", "delete", host.namespace)
        a.as_root("ip", "link", "add", a.interface, "type", "veth", "peer", b.interface, "netns", b.namespace)
        for step in (_bring_up, _wait_for_carrier):
            step(a)
            step(b)
        yield Network(a, b)
