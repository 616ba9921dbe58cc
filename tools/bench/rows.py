"""The benchmark's table. To measure something more, add a row."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from bench.jobs import BareTcp, IdleConnection, Job, Perftest, PerftestOverMemif, Registration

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


ROUND_TRIPS = 50_000
SPINNING = BareTcp("ping-pong", 64, ROUND_TRIPS)
BLOCKING = BareTcp("ping-pong", 64, ROUND_TRIPS, waiting="block")


def latency(verb: str, figure: str = "median", *options: str) -> Figure:
    return Figure(Perftest(f"ib_{verb}_lat", 64, ROUND_TRIPS, options), figure)


def bandwidth(verb: str, size: int, size_name: str, at_least: Optional[float] = None) -> Row:
    count = 4096 * MIB // size
    return Row(
        f"{size_name} {verb.title()} bandwidth", "MiB/s",
        Figure(Perftest(f"ib_{verb}_bw", size, count), "MiB/s"),
        Figure(BareTcp("stream", size, count), "MiB/s", "spinning TCP"), at_least=at_least)


def over_memif(name: str, unit: str, figure: str, job: Perftest, *settings: str) -> Row:
    """The baseline is the same run of perftest on weft's sockets."""
    memif = PerftestOverMemif(job.program, job.size, job.count, job.options, settings)
    return Row(f"DPDK: {name}", unit, Figure(memif, figure), Figure(job, figure, "weft on sockets"))


DPDK_ROWS = [
    *(over_memif(f"64 B {verb.title()} latency", "us", "median", Perftest(f"ib_{verb}_lat", 64, ROUND_TRIPS))
      for verb in ("send", "write", "read")),
    *(over_memif(f"64 KiB {verb.title()} bandwidth, MTU {mtu}", "MiB/s", "MiB/s",
                 Perftest(f"ib_{verb}_bw", 64 * KIB, 65_536), f"dpdk.mtu={mtu}")
      for verb, mtu in (("write", 1500), ("write", 9000), ("read", 9000), ("send", 9000))),
    over_memif("64 B Write rate", "M/s", "M/s", Perftest("ib_write_bw", 64, 1_000_000)),
]

ROWS = [
    Row("64 B Send latency", "us", latency("send"), Figure(SPINNING, "median", "spinning TCP"), at_most=1.5),
    Row("64 B Send latency, 99th percentile", "us", latency("send", "p99"),
        Figure(SPINNING, "p99", "spinning TCP")),
    Row("64 B Send latency, with events", "us", latency("send", "median", "-e"),
        Figure(BLOCKING, "median", "blocking TCP")),
    Row("64 B Write latency", "us", latency("write"), Figure(BLOCKING, "median", "blocking TCP")),
    Row("64 B Read latency, sleeping peer", "us", latency("read"),
        Figure(SPINNING, "round trip", "spinning TCP, round trip")),
    bandwidth("write", 64 * KIB, "64 KiB", at_least=0.6),
    bandwidth("read", 64 * KIB, "64 KiB"),
    bandwidth("send", 64 * KIB, "64 KiB"),
    bandwidth("write", MIB, "1 MiB"),
    bandwidth("read", MIB, "1 MiB"),
    bandwidth("send", MIB, "1 MiB"),
    Row("64 B Write rate", "M/s", Figure(Perftest("ib_write_bw", 64, 1_000_000), "M/s"),
        Figure(BareTcp("stream", 64, 1_000_000), "M/s", "spinning TCP")),
    Row("Idle connected process", "% of a core", Figure(IdleConnection(), "percent"), at_most=1),
    Row("Registering 1 TiB, time", "us", Figure(Registration(), "1 TiB us"), at_most=1000),
    Row("Registering 1 TiB, added memory", "KiB", Figure(Registration(), "1 TiB added KiB"), at_most=1024),
    Row("Registering and deregistering 4 KiB", "us", Figure(Registration(), "4 KiB us")),
]


def rows_for(build: Path) -> list[Row]:
    return ROWS + (DPDK_ROWS if (build / "transport/dpdk/libweft-dpdk.so").exists() else [])
