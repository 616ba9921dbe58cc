"""Where a soak runs: a protocol on a transport, with its two ends, and the programs started there."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from harness.ports import free_port
from harness.process import TIME_LIMIT, Process

NAMES = ["iwarp", "roce", "memory-iwarp", "memory-roce", "dpdk-iwarp", "dpdk-roce"]
ADD_LINK = """
    ip link add soak0 type veth peer soak1
    for end in soak0 soak1; do ip link set $end up; done
    for end in soak0 soak1; do until ip link show $end | grep -q 'state UP'; do sleep 0.01; done; done
    """

Report = dict[str, float]


@dataclass
class Place:
    name: str
    build: Path
    settings: Mapping[str, object]
    port: int = field(default_factory=free_port)
    udp_port: int = field(default_factory=free_port)
    processes: list[Process] = field(default_factory=list)

    @property
    def is_roce(self) -> bool:
        return self.name.endswith("roce")

    @property
    def is_dpdk(self) -> bool:
        return self.name.startswith("dpdk")

    @property
    def path(self) -> str:
        return "memory" if self.name.startswith("memory") else "wire"

    @property
    def address(self) -> str:
        return "192.0.2.1" if self.is_dpdk else "127.0.0.1"

    def start(self, is_server: bool, *command: object, settings: Mapping[str, object] = {}) -> Process:
        chosen = {"protocol": "roce", "roce.udp_port": self.udp_port} if self.is_roce else {}
        chosen["transport"] = "auto" if self.path == "memory" else "sockets"
        if self.is_dpdk:
            end = 0 if is_server else 1
            # The rings are locked in memory, and in a user namespace `ulimit -l` applies.
            frames = 8192 if "4294967295" in Path("/proc/self/uid_map").read_text() else 1024
            chosen |= {"transport": "dpdk", "dpdk.address": f"192.0.2.{end + 1}/24",
                       "dpdk.device": f"net_af_packet0,iface=soak{end},framecnt={frames}"}
        flags = [f"--set={key}={value}" for key, value in {**chosen, **settings, **self.settings}.items()]
        self.processes = [process for process in self.processes if process.status is None]
        self.processes.append(Process([self.build / "tools/weft", "run", *flags, "--", *command]))
        return self.processes[-1]


class Node:
    """A running soak_node. node.c lists its orders."""

    def __init__(self, place: Place, is_server: bool, size: int, settings: Mapping[str, object] = {}) -> None:
        program = place.build / "tools/soak/soak_node"
        self.process = place.start(is_server, program, place.address, place.port, size, settings=settings)
        self._weft = place.build / "tools/weft"
        self._orders = 0

    def paths(self) -> set[str]:
        """What `weft stat` says that its QPs take."""
        report = json.loads(Process([self._weft, "stat", "--json", self.process.pid]).wait().stdout)
        return {qp["path"] for qp in report["qps"]}

    def tell(self, *order: object) -> None:
        self._orders += 1
        self._last_order = " ".join(map(str, order))
        self.process.send_line(self._last_order)

    def ask(self, *order: object, timeout: float = TIME_LIMIT) -> Report:
        self.tell(*order)
        what = f"answering '{self._last_order}'"
        self.process.wait_until(lambda: self.process.stdout.count("\n") == self._orders, what, timeout)
        report: Report = json.loads(self.process.stdout.rsplit("\n", 2)[-2])
        return report
