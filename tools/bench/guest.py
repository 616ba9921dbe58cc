"""weft against Linux's siw and rxe, with both ends inside one emulated guest of the lab."""

import shlex
from dataclasses import dataclass

from bench.jobs import Bench, Figures, Perftest
from bench.rows import IN_MEMORY, KIB, ROCE, Figure, Row
from harness import perftest
from harness.kernel_peer import KernelPeer
from harness.ports import free_port

GUEST_ADDRESS = "192.0.2.11"
PEER = KernelPeer()


@dataclass(frozen=True)
class PerftestInGuest(Perftest):
    driver: str = "siw"
    on_weft: bool = False

    def run(self, bench: Bench) -> Figures:
        PEER.boot(self.driver)
        port = free_port()
        server, client = self.commands(bench, port, GUEST_ADDRESS)
        if self.on_weft:
            # rxe has RoCE's own port.
            settings = (f"roce.udp_port={port}", *self.settings)
            server, client = (bench.under_weft(*end, settings=settings) for end in (server, client))
        script = f"""
            timeout 30 {shlex.join(map(str, server))} >/dev/null &
            sleep 3
            timeout 30 {shlex.join(map(str, client))}
            wait"""
        with PEER.start("guest", "sh", "-c", script) as run:
            rows = perftest.results(run.wait().stdout)
        # Under emulation, perftest sometimes cannot calibrate its clock, and prints 0.
        return {name: value for row in rows for name, value in row.items() if value}


def guest_rows(driver: str) -> list[Row]:
    work = [("64 B Send latency", "us", "median", Perftest("ib_send_lat", 64, 1000)),
            ("64 KiB Write bandwidth", "MiB/s", "MiB/s", Perftest("ib_write_bw", 64 * KIB, 500))]
    rows = []
    protocol, wire = ("RoCE", ROCE) if driver == "rxe" else ("iWARP", ())
    for path, settings in [("wire", wire), ("memory", (*wire, IN_MEMORY))]:
        for name, unit, figure, job in work:
            weft = PerftestInGuest(job.program, job.size, job.count, (), settings, driver, on_weft=True)
            kernel = PerftestInGuest(job.program, job.size, job.count, driver=driver)
            goal = {"at_most" if unit == "us" else "at_least": 1.0}
            rows.append(Row(f"Guest with {driver}: {protocol}, {path}: {name}", unit, Figure(weft, figure),
                            Figure(kernel, figure, driver), **goal))
    return rows
