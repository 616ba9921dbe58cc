"""The lab as Python objects: an emulated Linux guest, and hosts on the same bridge."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Mapping, Optional, Sequence

from harness.kernel_peer import KernelPeer
from harness.process import Process
from support.host import SYSTEM_PATH, Host

SIW_DEFAULTS = {"mpa_version": 2, "mpa_crc_required": 0, "peer_to_peer": 0}


@dataclass
class Guest(Host):
    """`spawn` runs a program on the guest's kernel device, and `start` and `run` on weft. All run as root."""

    peer: Optional[KernelPeer] = None

    def spawn(
        self, *command: object, env: Optional[Mapping[str, Optional[str]]] = None, user: int = 0
    ) -> Process:
        assert self.peer
        variables = [f"{name}={value}" for name, value in (env or {}).items() if value is not None]
        prefix = ["env", f"PATH={SYSTEM_PATH}", *variables] if variables else []
        self.processes.append(self.peer.start("guest", *prefix, *command))
        return self.processes[-1]

    def shell(self, script: str) -> Process:
        return self.spawn("sh", "-ec", script).wait()

    def wait_for_listener(self, port: int) -> None:
        """For a TCP socket, which is also what siw listens on, or else for a listener of the RoCE CM."""
        self.shell(f"""
            until grep -qsi ':{port:04x} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do
                [ -e /sys/class/infiniband/rxe0 ] &&
                    rdma resource show cm_id | grep -q 'LISTEN.*:{port}' && break
                sleep 0.1
            done""")

    def serve(self, *command: object, port: int) -> Process:
        """Starts a server on the kernel's device, and returns once it listens."""
        server = self.spawn(*command)
        self.wait_for_listener(port)
        return server

    def run_pair(
        self, server: Sequence[object], client: Sequence[object], port: int, **how: object
    ) -> tuple[Process, Process]:
        listener = self.start(*server, **how)  # type: ignore[arg-type]
        self.wait_for_listener(port)
        finished_client = self.run(*client, **how)  # type: ignore[arg-type]
        return listener.wait(), finished_client


class Lab:
    """`guest` is 192.0.2.11 and 2001:db8::11. `host` is 192.0.2.1 and 2001:db8::1, on the bridge br0."""

    def __init__(self, peer: KernelPeer, outside: Host, cleanup: ExitStack) -> None:
        self._outside = outside
        self._cleanup = cleanup
        self._siw_options = dict(SIW_DEFAULTS)
        self._mtu = 1500
        self.host = replace(outside, namespace=peer.namespace, interface="br0", settings={},
                            address="192.0.2.1", address6="2001:db8::1")
        self.guest = Guest(outside.build, outside.scratch, outside.processes, interface="eth0",
                           address="192.0.2.11", address6="2001:db8::11", peer=peer)
        cleanup.callback(self.set_siw_options)
        cleanup.callback(self.set_mtu, self._mtu)
        cleanup.callback(lambda: peer.start("cancel").wait())

    def set_mtu(self, mtu: int) -> None:
        if mtu != self._mtu:
            self.host.as_root("sh", "-ec", f"ip link set tap1 mtu {mtu}; ip link set br0 mtu {mtu}")
            self.guest.shell(f"ip link set eth0 mtu {mtu}")
            self._mtu = mtu

    def set_siw_options(self, **options: int) -> None:
        """Those that are not named go back to siw's defaults."""
        wanted = {**SIW_DEFAULTS, **options}
        if wanted != self._siw_options:
            self.guest.shell("\n".join(
                f"echo {int(value)} >/sys/module/siw/parameters/{name}" for name, value in wanted.items()))
            self._siw_options = wanted

    def add_host(self, addressed: bool = True) -> Host:
        """A namespace whose veth0 is on the bridge: 192.0.2.2 and 2001:db8::2, or bare, for DPDK."""
        host = replace(self.host, namespace=f"{self.host.namespace}-2", interface="veth0", settings={},
                       address="192.0.2.2", address6="2001:db8::2")
        self._outside.as_root("ip", "netns", "add", host.namespace)
        self._cleanup.callback(self._outside.as_root, "ip", "netns", "delete", host.namespace)
        self.host.as_root("sh", "-ec", f"""
            ip link add port2 mtu {self._mtu} type veth peer veth0 mtu {self._mtu} netns {host.namespace}
            ethtool -K port2 tx off tso off gso off
            ip link set port2 master br0 up""")
        self._cleanup.callback(self.host.as_root, "ip", "link", "delete", "port2")
        host.as_root("sh", "-ec", "ethtool -K veth0 tx off tso off; ip link set lo up; ip link set veth0 up")
        if addressed:
            host.as_root("ip", "address", "add", f"{host.address}/24", "dev", "veth0")
            host.as_root("ip", "address", "add", f"{host.address6}/64", "dev", "veth0", "nodad")
        return host
