"""Two hosts in network namespaces of their own, joined by a veth pair."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Iterator

from harness.veth import INTERFACE, veth_pair
from support.host import Host


@dataclass
class Network:
    a: Host
    b: Host

    def set_mtu(self, mtu: int) -> None:
        for host in (self.a, self.b):
            host.as_root("ip", "link", "set", host.interface, "mtu", mtu)


@contextmanager
def veth_network(outside: Host) -> Iterator[Network]:
    with veth_pair() as sides:
        yield Network(*(
            replace(outside, namespace=side.namespace, interface=INTERFACE, settings={},
                    address=side.address, address6=side.address6)
            for side in sides))
