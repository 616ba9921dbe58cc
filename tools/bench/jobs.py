"""The things that the benchmark runs. One run of a job gives several named figures."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness import perftest
from harness.idle import idle_share_of_a_core
from harness.ports import free_port
from harness.process import Process

Figures = dict[str, float]
PATIENT = "mpa.redial=1min"  # perftest's client races its server's second listen.


@dataclass(frozen=True)
class Bench:
    build: Path
    quick: bool
    settings: tuple[str, ...] = ()  # KEY=VALUE, for every run under weft.

    def start(self, *command: object, settings: tuple[str, ...] = ()) -> Process:
        flags = [f"--set={setting}" for setting in (PATIENT, *self.settings, *settings)]
        return Process([self.build / "tools/weft", "run", *flags, "--", *command])

    def scaled(self, count: int) -> int:
        return max(count // 1000, 20) if self.quick else count


class Job(Protocol):
    """Equal jobs run once a round, however many rows use them."""

    def run(self, bench: Bench) -> Figures: ...


def printed_figures(process: Process) -> Figures:
    with process:
        return {name: float(value) for name, value in json.loads(process.wait().stdout).items()}


@dataclass(frozen=True)
class Perftest:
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
        server_command, client_command = self.commands(bench, port, "127.0.0.1")
        with bench.start(*server_command, settings=self.settings) as server:
            server.wait_for_listener(port)
            with bench.start(*client_command, settings=self.settings) as client:
                client.wait()
            server.wait()
        # A Send or Write completes once the socket has taken it, so few messages would flatter the sender.
        # Rows use enough to make the socket's buffers a negligible part.
        return perftest.results(client.stdout)[0]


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
class BareTcp:
    pattern: str  # ping-pong or stream
    size: int
    count: int
    waiting: str = "spin"  # or block

    def run(self, bench: Bench) -> Figures:
        program = bench.build / "tools/bench/bare_tcp"
        arguments = [self.pattern, self.waiting, self.size, bench.scaled(self.count)]
        return printed_figures(Process([program, *arguments]))


@dataclass(frozen=True)
class IdleConnection:
    def run(self, bench: Bench) -> Figures:
        return {"percent": 100 * idle_share_of_a_core(bench.start, free_port(), 0.2 if bench.quick else 2)}


@dataclass(frozen=True)
class Registration:
    def run(self, bench: Bench) -> Figures:
        return printed_figures(bench.start(bench.build / "tools/bench/registration"))
