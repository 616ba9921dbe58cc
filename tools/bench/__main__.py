"""Runs every job once a round, so that weft and its baselines meet the same noise, and prints medians."""

import argparse
import json
import math
import os
import platform
import statistics
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Optional

from bench import chart, guest
from bench.jobs import Bench, Figures, Job
from bench.rows import Figure, Row, rows_for
from harness.process import ProcessError

Samples = dict[Job, list[Figures]]


@dataclass
class Summary:
    label: str
    median: Optional[float]
    samples: list[float]

    def __str__(self) -> str:
        if self.median is None:
            return "no figure"
        return f"{number(self.median)} ({number(min(self.samples))}-{number(max(self.samples))})"


@dataclass
class Outcome:
    name: str
    unit: str
    weft: Summary
    baseline: Optional[Summary]
    ratio: Optional[float] = None
    goal: Optional[str] = None
    met: Optional[bool] = None


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}"


def measure(bench: Bench, rows: list[Row], rounds: int) -> Samples:
    samples: Samples = {figure.job: [] for row in rows for figure in (row.weft, row.baseline) if figure}
    for round_number in range(1, rounds + 1):
        for index, (job, runs) in enumerate(samples.items(), 1):
            if sys.stderr.isatty():
                progress = f"round {round_number} of {rounds}, run {index} of {len(samples)}"
                print(f"\r{progress}\033[K", end="", file=sys.stderr)
            runs.append(job.run(bench))
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr)
    return samples


def summarise(figure: Figure, samples: Samples) -> Summary:
    # perftest prints inf or nan when other load spoils the calibration of its clock.
    values = [value for run in samples[figure.job] if math.isfinite(value := run.get(figure.name, math.nan))]
    return Summary(figure.label, statistics.median(values) if values else None, values)


def judge(row: Row, samples: Samples) -> Outcome:
    baseline = summarise(row.baseline, samples) if row.baseline else None
    outcome = Outcome(row.name, row.unit, summarise(row.weft, samples), baseline)
    judged = outcome.weft.median
    if baseline:
        judged = outcome.ratio = judged / baseline.median if judged is not None and baseline.median else None
    if row.at_most is not None:
        outcome.goal, outcome.met = f"<= {row.at_most:g}", judged is not None and judged <= row.at_most
    if row.at_least is not None:
        outcome.goal, outcome.met = f">= {row.at_least:g}", judged is not None and judged >= row.at_least
    return outcome


def print_table(outcomes: list[Outcome]) -> None:
    table = [["", "unit", "weft", "baseline", "", "ratio", "goal"]]
    for each in outcomes:
        baseline = [str(each.baseline), each.baseline.label] if each.baseline else ["", ""]
        ratio = "" if each.ratio is None else f"{each.ratio:.2f}"
        goal = f"{each.goal} {'met' if each.met else 'MISSED'}" if each.goal else ""
        table.append([each.name, each.unit, str(each.weft), *baseline, ratio, goal])
    widths = [max(map(len, column)) for column in zip(*table)]
    for line in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())


def describe_machine() -> str:
    models = [line.partition(":")[2].strip() for line in Path("/proc/cpuinfo").read_text().splitlines()
              if line.startswith("model name")]
    model = models[0] if models else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {model}, Linux {platform.release()}"


def main(build: Path, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, metavar="N", help="runs of each job (default: 5)")
    parser.add_argument("--quick", action="store_true", help="one short round, only to see that it works")
    parser.add_argument("--only", action="append", metavar="TEXT", help="the rows whose names hold TEXT")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of weft")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--chart", type=Path, metavar="FILE", help="measure by size, and draw an SVG")
    instead.add_argument("--guest", choices=["siw", "rxe"], help="compare with it in the lab; needs root")
    options = parser.parse_args(arguments)
    rounds = options.rounds if options.rounds is not None else 1 if options.quick else 5
    if rounds < 1:
        parser.error(f"--rounds cannot be {rounds}: it takes 1 or more")
    offered = (chart.chart_rows() if options.chart else guest.guest_rows(options.guest) if options.guest
               else rows_for(build))
    rows = [row for row in offered if any(text.lower() in row.name.lower() for text in options.only or [""])]
    if not rows:
        parser.error("--only matches none of: " + "; ".join(row.name for row in offered))

    try:
        samples = measure(Bench(build, options.quick, tuple(options.set)), rows, rounds)
    finally:
        if options.guest:
            guest.PEER.down()
    outcomes = [judge(row, samples) for row in rows]
    if options.chart:
        chart.draw({outcome.name: outcome.weft.median for outcome in outcomes}, options.chart)
    if options.json:
        report = {"machine": describe_machine(), "rounds": rounds, "quick": options.quick,
                  "settings": options.set, "rows": [asdict(outcome) for outcome in outcomes]}
        print(json.dumps(report, indent=2))
        return
    print(f"{'Emulated guest' if options.guest else 'Loopback'}, {describe_machine()}. "
          f"Median (lowest-highest) of {rounds}.")
    if options.quick:
        print("These runs are too short for their figures to mean anything.")
    print_table(outcomes)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except ProcessError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
