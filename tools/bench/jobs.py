"""The things that the benchmark runs on weft. One run of a job gives several named figures."""

import json
import re
import secrets
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Sequence

from harness import perftest
from harness.idle import idle_share_of_a_core
from harness.ports import free_port
from harness.process import Process
from harness.veth import veth_pair

Figures = dict[str, float]
PATIENT = "mpa.redial=1min"  # perftest's client races its server's second listen.
WIRE = "transport=sockets"  # A row that wants another path says so.


@dataclass(frozen=True)
class Bench:
    build: Path
    quick: bool
    settings: tuple[str, ...] = ()  # KEY=VALUE, for every run under weft.

    def under_weft(self, *command: object, settings: Sequence[str] = ()) -> list[object]:
        flags = [f"--set={setting}" for setting in (PATIENT, WIRE, *self.settings, *settings)]
        return [self.build / "tools/weft", "run", *flags, "--", *command]

    def start(self, *command: object, settings: Sequence[str] = ()) -> Process:
        return Process(self.under_weft(*command, settings=settings))

    def scaled(self, count: int) -> int:
        return max(count // 1000, 20) if self.quick else count


class Job(Protocol):
    """Rows whose two jobs are the same share their runs."""

    def run(self, bench: Bench) -> Figures: ...


def printed_figures(process: Process) -> Figures:
    with process:
        return {name: float(value) for name, value in json.loads(process.wait().stdout).items()}


def client_output(server_command: Sequence[object], client_command: Sequence[object], port: int) -> str:
    with Process(server_command) as server:
        server.wait_for_listener(port)
        with Process(client_command) as client:
            client.wait()
        server.wait()
    return client.stdout


@dataclass(frozen=True)
class Perftest:
    """A Send or Write completes once the socket has taken it, so few messages would flatter the sender.
    Rows use enough to make the socket's buffers a negligible part."""

    program: str
    size: int
    count: int
    options: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()

    def commands(self, bench: Bench, port: int, address: str) -> tuple[list[object], list[object]]:
        no_peak = ["-N"] if self.program.endswith("_bw") else []  # Finding it takes quadratic time.
        options = ["-s", self.size, "-n", bench.scaled(self.count), *no_peak, *self.options]
        return perftest.commands(self.program, options, port, address)

    def run(self, bench: Bench) -> Figures:
        port = free_port()
        settings = (f"roce.udp_port={free_port()}", *self.settings)
        server, client = (bench.under_weft(*command, settings=settings)
                          for command in self.commands(bench, port, "127.0.0.1"))
        return perftest.results(client_output(server, client, port))[0]


@dataclass(frozen=True)
class PerftestOverVeth(Perftest):
    def run(self, bench: Bench) -> Figures:
        port = free_port()
        with veth_pair() as sides:
            server, client = ([*side.entering(), *bench.under_weft(*command, settings=self.settings)]
                              for side, command in zip(sides, self.commands(bench, port, sides[0].address)))
            return perftest.results(client_output(server, client, port))[0]


@dataclass(frozen=True)
class PerftestOverMemif(Perftest):
    """Both ends use the DPDK transport, joined by shared memory."""

    def run(self, bench: Bench) -> Figures:
        socket = f"/tmp/weft-bench-{secrets.token_hex(4)}"

        def end(role: str, number: int) -> tuple[str, ...]:
            return ("transport=dpdk", "log=info", f"dpdk.device=net_memif0,role={role},socket={socket}",
                    f"dpdk.address=192.0.2.{number}/24", *self.settings)

        server_command, client_command = self.commands(bench, 18515, "192.0.2.1")
        with bench.start(*server_command, settings=end("server", 1)) as server:
            server.wait_for_output("dpdk: listening")
            with bench.start(*client_command, settings=end("client", 2)) as client:
                client.wait()
            server.wait()
        return perftest.results(client.stdout)[0]


@dataclass(frozen=True)
class Rstream:
    """rdma-core's ping-pong over rsockets, as an application that weft's authors did not write."""

    size: int
    count: int
    settings: tuple[str, ...] = ()

    def run(self, bench: Bench) -> Figures:
        port = free_port()
        settings = (f"roce.udp_port={free_port()}", *self.settings)
        command = ["rstream", "-p", port, "-S", self.size, "-C", 1, "-I", bench.scaled(self.count)]
        server, client = (bench.under_weft(*command, *peer, settings=settings)
                          for peer in ((), ("-s", "127.0.0.1")))
        return {"mean": float(client_output(server, client, port).split()[-1])}


@dataclass(frozen=True)
class Scenario:
    """See scenarios.cpp and cliffs.cpp."""

    name: str
    counts: tuple[int, ...]
    settings: tuple[str, ...] = ()
    program: str = "scenarios"

    def run(self, bench: Bench) -> Figures:
        command = [bench.build / "tools/bench" / self.program, self.name, *map(bench.scaled, self.counts)]
        settings = (f"roce.udp_port={free_port()}", *self.settings)
        return printed_figures(bench.start(*command, settings=settings))


@dataclass(frozen=True)
class Instructions:
    """What callgrind counts in user space for the median Send, with its receive and both completions."""

    def run(self, bench: Bench) -> Figures:
        function = "weft::bench::(anonymous namespace)::Conversation::send_and_receive()"
        with tempfile.NamedTemporaryFile("r") as counts:
            with bench.start("valgrind", "-q", "--tool=callgrind", "--combine-dumps=yes", "--dump-line=no",
                             f"--callgrind-out-file={counts.name}", f"--toggle-collect={function}",
                             f"--dump-after={function}", bench.build / "tools/bench/scenarios", "messages",
                             bench.scaled(400)) as run:
                run.wait()
            totals = re.findall(r"(?m)^totals: (\d+)", counts.read())
        return {"instructions": statistics.median(map(int, totals))}


@dataclass(frozen=True)
class IdleConnection:
    def run(self, bench: Bench) -> Figures:
        return {"percent": 100 * idle_share_of_a_core(bench.start, free_port(), 0.2 if bench.quick else 2)}


@dataclass(frozen=True)
class Registration:
    regions: int
    mappings: int
    settings: tuple[str, ...] = ()

    def run(self, bench: Bench) -> Figures:
        program = bench.build / "tools/bench/registration"
        crowds = map(bench.scaled, (self.regions, self.mappings))
        return printed_figures(bench.start(program, *crowds, settings=self.settings))


@dataclass(frozen=True)
class StartUp:
    def run(self, bench: Bench) -> Figures:
        def milliseconds() -> float:
            began = time.perf_counter()
            subprocess.run([str(word) for word in bench.under_weft("true")], check=True)
            return 1000 * (time.perf_counter() - began)

        return {"ms": statistics.median(milliseconds() for _ in range(3 if bench.quick else 21))}
