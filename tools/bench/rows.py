"""The benchmark's table. To measure something more, add a row."""

import os
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Callable, Optional

from bench.baselines import BareSockets, Libfabric, Ucx
from bench.jobs import (IdleConnection, Instructions, Job, Perftest, PerftestOverMemif, PerftestOverVeth,
                        Registration, Rstream, Scenario, StartUp)

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Figure:
    job: Job
    name: str
    label: str = "weft"


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    weft: Figure
    baseline: Optional[Figure] = None
    # The goal is for the ratio to the baseline or, without one, for the figure itself.
    at_most: Optional[float] = None
    at_least: Optional[float] = None


ROUND_TRIPS = 10_000
VERBS = ("write", "read", "send")
SIZES = {"64 KiB": 64 * KIB, "1 MiB": MIB}
ROCE = ("protocol=roce",)
IN_MEMORY = "transport=auto"
SPINNING = BareSockets("tcp", "ping-pong", 64, ROUND_TRIPS)
SPINNING_TCP = Figure(SPINNING, "median", "spinning TCP")
ROUND_TRIP = Figure(SPINNING, "round trip", "spinning TCP, round trip")
BLOCKING_TCP = Figure(BareSockets("tcp", "ping-pong", 64, ROUND_TRIPS, "block"), "median", "blocking TCP")


def latency(verb: str, *options: str, settings: tuple[str, ...] = ()) -> Perftest:
    return Perftest(f"ib_{verb}_lat", 64, ROUND_TRIPS, options, settings)


def messages(size: int) -> int:
    return min(1024 * MIB // size, 400_000)


def stream(verb: str, size: int, *settings: str) -> Perftest:
    return Perftest(f"ib_{verb}_bw", size, messages(size), settings=settings)


def tcp_stream(size: int, over_veth: bool = False) -> Figure:
    job = BareSockets("tcp", "stream", size, messages(size), over_veth=over_veth)
    return Figure(job, "MiB/s", "spinning TCP")


LATENCY_ROWS = [
    Row("64 B Send latency", "us", Figure(latency("send"), "median"), SPINNING_TCP, at_most=1.12),
    *(Row(f"{size // KIB} KiB Send latency", "us", Figure(Perftest("ib_send_lat", size, trips), "median"),
          Figure(BareSockets("tcp", "ping-pong", size, trips), "median", "spinning TCP"), at_most=goal)
      for size, trips, goal in ((4 * KIB, ROUND_TRIPS, 1.2), (64 * KIB, 3000, 1.15))),
    Row("64 B Send and its receive, in user space", "instructions", Figure(Instructions(), "instructions")),
    Row("64 B Send latency, 99th percentile", "us", Figure(latency("send"), "p99"),
        Figure(SPINNING, "p99", "spinning TCP"), at_most=2),
    Row("64 B Send latency, against UCX", "us", Figure(latency("send"), "median"),
        Figure(Ucx("tag_lat", 64, ROUND_TRIPS), "median", "UCX over TCP")),
    Row("64 B Send latency, mean, against libfabric", "us", Figure(latency("send"), "mean"),
        Figure(Libfabric(64, ROUND_TRIPS), "mean", "libfabric's tcp")),
    Row("64 B Send latency, with events", "us", Figure(latency("send", "-e"), "median"), BLOCKING_TCP,
        at_most=1.5),
    Row("64 B Write latency", "us", Figure(latency("write"), "median"), BLOCKING_TCP, at_most=1.5),
    Row("64 B Read latency, polling peer", "us", Figure(Scenario("read", (ROUND_TRIPS,)), "median"),
        ROUND_TRIP, at_most=1.2),
    Row("64 B Read latency, sleeping peer", "us", Figure(latency("read"), "median"), ROUND_TRIP),
]

BANDWIDTH_ROWS = [
    *(Row(f"{name} {verb.title()} bandwidth", "MiB/s", Figure(stream(verb, size), "MiB/s"), tcp_stream(size),
          at_least=0.95)
      for name, size in SIZES.items() for verb in VERBS),
    Row("64 KiB Write bandwidth, against UCX", "MiB/s", Figure(stream("write", 64 * KIB), "MiB/s"),
        Figure(Ucx("ucp_put_bw", 64 * KIB, 8192), "MiB/s", "UCX's puts")),
    Row("64 B Write rate", "M/s", Figure(stream("write", 64), "M/s"),
        Figure(Ucx("ucp_put_bw", 64, 50_000), "M/s", "UCX's puts"), at_least=10),
]

VETH_ROWS = [
    Row(f"veth: {name} {verb.title()} bandwidth", "MiB/s",
        Figure(PerftestOverVeth(*astuple(stream(verb, size))), "MiB/s"), tcp_stream(size, over_veth=True),
        at_least=0.75)
    for name, size in SIZES.items() for verb in VERBS
]

ROCE_ROWS = [
    Row("RoCE: 64 B Send latency", "us", Figure(latency("send", settings=ROCE), "median"),
        Figure(BareSockets("udp", "ping-pong", 64, ROUND_TRIPS), "median", "spinning UDP"), at_most=1.5),
    Row("RoCE: 64 KiB Write bandwidth", "MiB/s", Figure(stream("write", 64 * KIB, *ROCE), "MiB/s"),
        tcp_stream(64 * KIB), at_least=0.8),
    Row("RoCE: 64 B Write rate", "M/s", Figure(stream("write", 64, *ROCE), "M/s"),
        Figure(stream("write", 64), "M/s", "iWARP"), at_least=0.5),
    Row("RoCE: 4 KiB Read bandwidth", "MiB/s", Figure(stream("read", 4 * KIB, *ROCE), "MiB/s"),
        Figure(stream("read", 4 * KIB), "MiB/s", "iWARP"), at_least=0.8),
]


def over_memif(job: Perftest, figure: str) -> Figure:
    return Figure(PerftestOverMemif(*astuple(job)), figure)


DPDK_ROWS = [
    Row("DPDK: 64 B Send latency", "us", over_memif(latency("send"), "median"), SPINNING_TCP, at_most=0.35),
    Row("DPDK: 64 B Write latency", "us", over_memif(latency("write"), "median"),
        Figure(latency("write"), "median", "sockets"), at_most=3),
    Row("DPDK: 64 B Read latency", "us", over_memif(latency("read"), "median"), ROUND_TRIP, at_most=0.5),
    *(Row(f"DPDK: 64 KiB {verb.title()} bandwidth, MTU {mtu}", "MiB/s",
          over_memif(stream(verb, 64 * KIB, f"dpdk.mtu={mtu}"), "MiB/s"), tcp_stream(64 * KIB), at_least=goal)
      for verb, mtu, goal in (("write", 1500, 0.7), *((verb, 9000, 1.1) for verb in VERBS))),
    Row("DPDK: 64 B Write rate", "M/s", over_memif(stream("write", 64), "M/s")),
]


def memory_rows(protocol: str, wire: tuple[str, ...]) -> list[Row]:
    memory = (*wire, IN_MEMORY)
    trips = 10 * ROUND_TRIPS
    tag_lat = Figure(Ucx("tag_lat", 64, trips, "sm,self"), "median", "UCX's tag_lat")

    def tag_bw(size: int, figure: str) -> Figure:
        return Figure(Ucx("tag_bw", size, 2 * messages(size), "sm,self"), figure, "UCX's tag_bw")

    def flow(verb: str, size: int, figure: str) -> Figure:
        return Figure(replace(stream(verb, size, *memory), count=2 * messages(size)), figure)

    def against_wire(name: str, unit: str, job: Callable[[tuple[str, ...]], Job], figure: str) -> Row:
        goal = {"at_most" if unit == "us" else "at_least": 1.0}
        return Row(name, unit, Figure(job(memory), figure), Figure(job(wire), figure, "the wire"), **goal)

    rows = [
        Row("64 B Send latency", "us", Figure(Perftest("ib_send_lat", 64, trips, (), memory), "median"),
            tag_lat, at_most=1.25),
        Row("64 B Write rate", "M/s", flow("write", 64, "M/s"), tag_bw(64, "M/s"), at_least=1),
        *(Row(f"{name} {verb.title()} bandwidth", "MiB/s", flow(verb, size, "MiB/s"), tag_bw(size, "MiB/s"),
              at_least=0.8)
          for name, size in SIZES.items() for verb in VERBS),
        Row("64 B Read latency, polling peer", "us", Figure(Scenario("read", (trips,), memory), "median"),
            tag_lat, at_most=2.5),
        against_wire("64 B Send latency, with events", "us",
                     lambda path: latency("send", "-e", settings=path), "median"),
        against_wire("64 B Write latency", "us", lambda path: latency("write", settings=path), "median"),
        against_wire("connections set up and closed", "1/s", lambda path: Scenario("connect", (1000,), path),
                     "per second"),
        against_wire("rstream's 64 KiB transfer", "us", lambda path: Rstream(64 * KIB, 2000, path), "mean"),
    ]
    return [replace(row, name=f"Memory, {protocol}: {row.name}") for row in rows]


CROWDS = {idle: Scenario("crowd", (ROUND_TRIPS, idle)) for idle in (1000, 10_000)}
THREADS = Scenario("threads", (ROUND_TRIPS,))

SCALE_ROWS = [
    *(Row(f"Latency among {idle:,} idle QPs", "us", Figure(crowd, "median"), Figure(crowd, "alone", "alone"),
          at_most=1.2)
      for idle, crowd in CROWDS.items()),
    Row("Idle connection, with its queues", "KiB", Figure(CROWDS[10_000], "KiB each"), at_most=32),
    Row("Idle connected process", "% of a core", Figure(IdleConnection(), "percent"), at_most=1),
    Row("Connections set up and closed", "1/s", Figure(Scenario("connect", (1000,)), "per second"),
        Figure(BareSockets("tcp", "connect", 64, 1000, "block"), "per second", "blocking TCP"),
        at_least=0.35),
    Row("Round trips of two threads", "k/s", Figure(THREADS, "two"), Figure(THREADS, "one", "one thread")),
    Row("30 QPs at once, with io_uring", "us",
        Figure(Scenario("many", (1000,), ("poller=io_uring",)), "median"),
        Figure(Scenario("many", (1000,), ("poller=epoll",)), "median", "epoll")),
    Row("weft run true", "ms", Figure(StartUp(), "ms"), at_most=20),
]


def cliff_rows(protocol: str, settings: tuple[str, ...], is_root: bool) -> list[Row]:
    def cliff(name: str, count: int, figure: str = "median", label: str = "weft") -> Figure:
        return Figure(Scenario(name, (count,), settings, "cliffs"), figure, label)

    rows = [
        Row("5 Writes, then spinning", "us", cliff("burst", 100, "singly 5"),
            cliff("burst", 100, "list 5", "one list"), at_most=2),
        Row("1 to 200 Writes, worst ratio to one list", "", cliff("burst", 100, "worst"), at_most=2),
        *([Row("exchange under SCHED_FIFO", "us", cliff("realtime", 100))] if is_root else []),
        Row("polling beside a busy process", "% of a core", cliff("share", 400, "percent"), at_least=45),
        Row("latency on one core", "us", cliff("one-core", 3000),
            Figure(BareSockets("tcp", "ping-pong", 64, 3000, "yield"), "median", "yielding TCP"), at_most=3),
        Row("latency of 100 active QPs", "us", cliff("active", 5000), cliff("active", 5000, "one", "one QP"),
            at_most=1.5),
        Row("Read beside a 1 GiB Write", "us", cliff("beside", 1024), at_most=200),
        Row("99th percentile of verbs beside that Write", "us", cliff("beside", 1024, "p99")),
        Row("longest verb beside that Write", "us", cliff("beside", 1024, "verb"), at_most=1000),
        Row("event in poll(2) after quick waits", "us", cliff("descriptor", 20)),
    ]
    return [replace(row, name=f"Cliff, {protocol}: {row.name}") for row in rows]


def link_rows(name: str, settings: tuple[str, ...]) -> list[Row]:
    def near(row: str, unit: str, figure: Figure, asked: float) -> Row:
        return Row(f"Link, {name}: {row}", unit, figure, at_least=round(0.9 * asked),
                   at_most=round(1.1 * asked))

    def delay(us: int) -> Row:
        job = Perftest("ib_send_lat", 64, 300, (), (*settings, f"link.delay={us}us"))
        return near(f"latency with a delay of {us} us", "us", Figure(job, "median"), us)

    def rate(gbit: float, delay: str) -> Row:
        job = Perftest("ib_write_bw", 64 * KIB, int(2000 * gbit), ("-t", "512"),
                       (*settings, f"link.rate={gbit}Gbit", f"link.delay={delay}"))
        return near(f"bandwidth at {gbit} Gbit/s, delay {delay}", "MiB/s", Figure(job, "MiB/s"),
                    gbit * 1e9 / 8 / MIB)

    return [delay(100), delay(1000), rate(0.1, "0"), rate(4, "0"), rate(1, "2ms")]


LINK_ROWS = [*link_rows("iWARP", ()), *link_rows("RoCE", ROCE), *link_rows("iWARP in memory", (IN_MEMORY,)),
             *link_rows("RoCE in memory", (*ROCE, IN_MEMORY))]

REGISTRATION = Registration(1_000_000, 10_000)
OLD_KERNEL = Registration(0, 10_000, ("mapping_check=proc_maps",))
ALONE = Figure(REGISTRATION, "4 KiB us", "alone")

REGISTRATION_ROWS = [
    Row("Registering 1 TiB, time", "us", Figure(REGISTRATION, "1 TiB us"), at_most=1000),
    Row("Registering 1 TiB, added memory", "KiB", Figure(REGISTRATION, "1 TiB added KiB"), at_most=1024),
    Row("Registering, added to malloc and free", "ns", Figure(REGISTRATION, "free ns"), at_most=10),
    Row("Registering and deregistering 4 KiB", "us", Figure(REGISTRATION, "4 KiB us")),
    Row("Registering 4 KiB, above one PROCMAP_QUERY", "us", Figure(REGISTRATION, "above query us"),
        at_most=1),
    Row("Registering 4 KiB, among a million regions", "us", Figure(REGISTRATION, "among regions us"), ALONE,
        at_most=1.1),
    Row("Registering 4 KiB, among 10,000 mappings", "us", Figure(REGISTRATION, "among mappings us"), ALONE,
        at_most=1.1),
    Row("Registering 4 KiB, before Linux 6.11", "us", Figure(OLD_KERNEL, "4 KiB us")),
    Row("Registering 4 KiB, before Linux 6.11, among 10,000 mappings", "us",
        Figure(OLD_KERNEL, "among mappings us")),
]


def rows_for(build: Path, is_root: bool = os.geteuid() == 0) -> list[Row]:
    has_dpdk = (build / "transport/dpdk/libweft-dpdk.so").exists()
    return [*LATENCY_ROWS, *BANDWIDTH_ROWS, *(VETH_ROWS if is_root else []), *ROCE_ROWS,
            *(DPDK_ROWS if has_dpdk else []), *memory_rows("iWARP", ()), *memory_rows("RoCE", ROCE),
            *cliff_rows("iWARP", (), is_root),
            *cliff_rows("RoCE", ROCE, is_root), *SCALE_ROWS, *LINK_ROWS, *REGISTRATION_ROWS]
