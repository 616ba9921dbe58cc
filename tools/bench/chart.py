"""Latency and bandwidth by message size, drawn by gnuplot."""

import subprocess
from pathlib import Path
from typing import Mapping, Optional

from bench.baselines import BareSockets, Libfabric, Ucx
from bench.jobs import Perftest
from bench.rows import KIB, MIB, ROCE, Figure, Row, stream, tcp_stream

SIZES = {"64 B": 64, "512 B": 512, "4 KiB": 4 * KIB, "16 KiB": 16 * KIB, "64 KiB": 64 * KIB, "1 MiB": MIB}
PANELS = {"Send latency": "us", "Write bandwidth": "MiB/s"}
STYLE = "with linespoints linewidth 2 pointtype 7 pointsize 0.5"
COLOURS = {"weft, iWARP": "#0072b2", "weft, RoCE": "#56b4e9", "bare TCP": "#000000",
           "UCX over TCP": "#e69f00", "libfabric's tcp": "#009e73"}


def curves(panel: str, size: int) -> dict[str, Figure]:
    trips = min(10_000, 256 * MIB // size)
    if panel == "Send latency":
        return {"weft, iWARP": Figure(Perftest("ib_send_lat", size, trips), "median"),
                "weft, RoCE": Figure(Perftest("ib_send_lat", size, trips, settings=ROCE), "median"),
                "bare TCP": Figure(BareSockets("tcp", "ping-pong", size, trips), "median"),
                "UCX over TCP": Figure(Ucx("tag_lat", size, trips), "median"),
                "libfabric's tcp": Figure(Libfabric(size, trips), "mean")}
    return {"weft, iWARP": Figure(stream("write", size), "MiB/s"),
            "weft, RoCE": Figure(stream("write", size, *ROCE), "MiB/s"),
            "bare TCP": tcp_stream(size),
            "UCX over TCP": Figure(Ucx("ucp_put_bw", size, 4 * trips), "MiB/s")}


def row_name(panel: str, curve: str, size_name: str) -> str:
    return f"{size_name} {panel}: {curve}"


def chart_rows() -> list[Row]:
    return [Row(row_name(panel, curve, name), unit, figure)
            for panel, unit in PANELS.items() for name, size in SIZES.items()
            for curve, figure in curves(panel, size).items()]


def draw(medians: Mapping[str, Optional[float]], path: Path) -> None:
    ticks = ", ".join(f'"{name}" {size}' for name, size in SIZES.items())
    script = ['set terminal svg size 960,380 font "sans-serif,13" background "white"',
              "set multiplot layout 1,2", "set logscale xy", "set grid", f'set xtics ({ticks}) font ",11"',
              "set xrange [48:1400000]", "set ytics 2", "unset mytics"]
    for panel, unit in PANELS.items():
        names = list(curves(panel, 1))
        script += [f'set title "{panel}, {unit.replace("us", "µs")}"',
                   "set key " + ("top left Left reverse" if unit == "us" else "bottom right"),
                   "plot " + ", ".join(f'"-" {STYLE} lc "{COLOURS[name]}" title "{name}"' for name in names)]
        for name in names:
            points = {size: medians.get(row_name(panel, name, text)) for text, size in SIZES.items()}
            script += [*(f"{size} {value}" for size, value in points.items() if value), "e"]
    path.write_text(subprocess.run(["gnuplot"], input="\n".join(script), stdout=subprocess.PIPE, text=True,
                                   check=True).stdout)
