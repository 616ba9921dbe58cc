"""What weft is compared with: bare sockets, and two libraries that also run RDMA-style programs over TCP."""

from dataclasses import dataclass

from bench.jobs import Bench, Figures, client_output, printed_figures
from harness.ports import free_port
from harness.process import Process
from harness.veth import veth_pair
from harness.ucx import ucx_perftest


@dataclass(frozen=True)
class BareSockets:
    """See bare_sockets.cpp."""

    protocol: str
    pattern: str
    size: int
    count: int
    waiting: str = "spin"
    over_veth: bool = False

    def run(self, bench: Bench) -> Figures:
        command = [bench.build / "tools/bench/bare_sockets", self.protocol, self.pattern, self.waiting,
                   self.size, bench.scaled(self.count)]
        if not self.over_veth:
            return printed_figures(Process(command))
        with veth_pair() as (server, client):
            where = [f"/run/netns/{server.namespace}", server.address]
            return printed_figures(Process([*client.entering(), *command, *where]))


@dataclass(frozen=True)
class Ucx:
    test: str
    size: int
    count: int
    transports: str = "tcp"

    def run(self, bench: Bench) -> Figures:
        port = free_port()
        server = ["env", f"UCX_TLS={self.transports}", "UCX_NET_DEVICES=lo",
                  *ucx_perftest(), "-p", port]
        count = bench.scaled(self.count)
        client = [*server, "127.0.0.1", "-f", "-t", self.test, "-s", self.size,
                  "-n", count, "-w", count // 10]
        # The last line: iterations, three latencies, two bandwidths and two rates. The overall one is last.
        cells = [float(cell) for cell in client_output(server, client, port).splitlines()[-1].split()[-8:]]
        return {"median": cells[1], "MiB/s": cells[5], "M/s": cells[7] / 1e6}


@dataclass(frozen=True)
class Libfabric:
    size: int
    count: int

    def run(self, bench: Bench) -> Figures:
        port = free_port()
        common = ["env", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "fi_pingpong", "-p", "tcp", "-e", "msg",
                  "-S", self.size, "-I", bench.scaled(self.count)]
        output = client_output([*common, "-B", port], [*common, "-P", port, "127.0.0.1"], port)
        names, values = (line.split() for line in output.splitlines()[-2:])
        return {"mean": float(values[names.index("usec/xfer")])}
