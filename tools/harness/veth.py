"""Two network namespaces, joined by a veth pair. Needs root."""

import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Iterator

from harness.process import Process

INTERFACE = "veth0"
_SYSTEM_PATH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


@dataclass(frozen=True)
class Side:
    namespace: str
    address: str
    address6: str

    def entering(self) -> list[object]:
        """Goes before a command that is to run here."""
        return ["ip", "netns", "exec", self.namespace]


def _run(*command: object) -> None:
    Process(command, env=_SYSTEM_PATH).wait()


@contextmanager
def veth_pair() -> Iterator[tuple[Side, Side]]:
    name = f"weft-{secrets.token_hex(4)}"
    a, b = (Side(f"{name}-{number}", f"192.0.2.{number}", f"2001:db8::{number}") for number in (1, 2))
    with ExitStack() as cleanup:
        for side in (a, b):
            _run("ip", "netns", "add", side.namespace)
            cleanup.callback(_run, "ip", "netns", "delete", side.namespace)
        _run(*a.entering(), "ip", "link", "add", INTERFACE, "type", "veth",
             "peer", INTERFACE, "netns", b.namespace)
        for side in (a, b):
            _run(*side.entering(), "sh", "-ec", f"""
                ip link set lo up
                ip address add {side.address}/24 dev {INTERFACE}
                ip address add {side.address6}/64 dev {INTERFACE} nodad
                ip link set {INTERFACE} up""")
        # The kernel starts a link's queue a moment after both ends are up, and drops packets until then.
        for side in (a, b):
            _run(*side.entering(), "sh", "-c",
                 f"until ip link show {INTERFACE} | grep -q 'state UP'; do sleep 0.01; done")
        yield a, b
