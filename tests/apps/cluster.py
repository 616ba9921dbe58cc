"""Two hosts that run an application on weft, and what weft counted in each process."""

from dataclasses import dataclass, replace

from support.host import Host
from support.network import Network
from support.paths import reports_in

BOTH = ["auto", "roce"]


@dataclass
class Cluster:
    a: Host
    b: Host

    @classmethod
    def on(cls, network: Network, protocol: str, transport: str = "sockets") -> "Cluster":
        settings = {"protocol": protocol, "transport": transport,
                    "stat.file": network.a.scratch / "counters.json"}
        return cls(replace(network.a, settings=settings), replace(network.b, settings=settings))

    def run_pair(self, server, client, port, **how):
        """Runs the server on `a` and the client on `b`. Both must succeed."""
        listener = self.a.start(*server, **how).wait_for_listener(port)
        finished_client = self.b.run(*client, **how)
        return listener.wait(), finished_client

    def program(self, name):
        path = self.a.build / "tests/apps" / name
        assert path.exists(), f"{name} was not built: `tools/dev apps` installs its library"
        return path

    def counted(self, kind, unit="bytes"):
        """One figure for each process that has opened the device and exited, the least first."""
        return sorted(report["totals"][kind][unit] for report in reports_in(self.a.settings["stat.file"]))

    def assert_each(self, processes, kind, at_least, unit="bytes"):
        figures = self.counted(kind, unit)
        assert len(figures) == processes and figures[0] >= at_least, f"{kind} {unit}: {figures}"
