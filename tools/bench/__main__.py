"""Runs weft and its baselines in pairs, and prints the median of each row's ratios."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Optional

from bench import chart, guest
from bench.jobs import Bench
from bench.pairs import CONFIDENCE, OtherLoad, Outcome, Summary, judge, measure
from bench.rows import rows_for
from harness.process import ProcessError

MOST_OTHER_LOAD = 0.1  # In cores.


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}"


def cell(summary: Optional[Summary], with_interval: bool) -> str:
    if summary is None or summary.median is None:
        return "no figure" if summary else ""
    interval = summary.interval if with_interval else None
    return number(summary.median) + (f" ({number(interval[0])}-{number(interval[1])})" if interval else "")


def print_table(outcomes: list[Outcome]) -> None:
    table = [["", "unit", "weft", "baseline", "", "ratio", "goal"]]
    for each in outcomes:
        baseline = [cell(each.baseline, False), each.baseline.label if each.baseline else ""]
        goal = f"{each.goal} {'met' if each.met else 'MISSED'}" if each.goal else ""
        table.append([each.name, each.unit, cell(each.weft, not each.ratio), *baseline,
                      cell(each.ratio, True), goal])
    widths = [max(map(len, column)) for column in zip(*table)]
    for line in table:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths)).rstrip())


def describe_machine() -> str:
    models = [line.partition(":")[2].strip() for line in Path("/proc/cpuinfo").read_text().splitlines()
              if line.startswith("model name")]
    model = models[0] if models else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {model}, Linux {platform.release()}"


def main(build: Path, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, metavar="N", help="pairs for each row (default: 9)")
    parser.add_argument("--quick", action="store_true", help="one short round, only to see that it works")
    parser.add_argument("--only", action="append", metavar="TEXT", help="the rows whose names hold TEXT")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of weft")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--chart", type=Path, metavar="FILE", help="measure by size, and draw an SVG")
    instead.add_argument("--guest", choices=["siw", "rxe"], help="compare with it in the lab; needs root")
    options = parser.parse_args(arguments)
    rounds = options.rounds if options.rounds is not None else 1 if options.quick else 9
    if rounds < 1:
        parser.error(f"--rounds cannot be {rounds}: it takes 1 or more")
    offered = (chart.chart_rows() if options.chart else guest.guest_rows(options.guest) if options.guest
               else rows_for(build))
    rows = [row for row in offered if any(text.lower() in row.name.lower() for text in options.only or [""])]
    if not rows:
        parser.error("--only matches none of: " + "; ".join(row.name for row in offered))

    other_load = OtherLoad()
    try:
        samples = measure(Bench(build, options.quick, tuple(options.set)), rows, rounds)
    finally:
        if options.guest:
            guest.PEER.down()
    if (busy := other_load.cores()) > MOST_OTHER_LOAD and not options.guest:
        print(f"warning: other programs kept {busy:.2f} cores busy: stop them, and measure again",
              file=sys.stderr)
    outcomes = [judge(row, samples) for row in rows]
    if options.chart:
        chart.draw({outcome.name: outcome.weft.median for outcome in outcomes}, options.chart)
    if options.json:
        report = {"machine": describe_machine(), "rounds": rounds, "quick": options.quick,
                  "settings": options.set, "rows": [asdict(outcome) for outcome in outcomes]}
        print(json.dumps(report, indent=2))
        return
    print(f"{'Emulated guest' if options.guest else 'Loopback'}, {describe_machine()}. "
          f"Median of {rounds}, with its {CONFIDENCE:.0%} confidence interval if there are 5 or more.")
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
