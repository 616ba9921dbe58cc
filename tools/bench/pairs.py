"""Runs weft and its baseline in short pairs, so that both meet the same drift, and judges their ratios."""

import math
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from bench.jobs import Bench, Figures, Job
from bench.rows import Figure, Row

Pair = tuple[Job, ...]  # weft's job, and then the baseline's if that is another.
Samples = dict[Pair, list[dict[Job, Figures]]]
CONFIDENCE = 0.9


@dataclass
class Summary:
    label: str
    median: Optional[float]
    interval: Optional[tuple[float, float]]
    samples: list[float]


@dataclass
class Outcome:
    name: str
    unit: str
    weft: Summary
    baseline: Optional[Summary] = None
    ratio: Optional[Summary] = None
    goal: Optional[str] = None
    met: Optional[bool] = None


class OtherLoad:
    """The cores that other programs have kept busy since this was made."""

    def __init__(self) -> None:
        self.start = time.monotonic(), self.seconds()

    @staticmethod
    def seconds() -> float:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])

    def cores(self) -> float:
        return max(self.seconds() - self.start[1], 0) / (time.monotonic() - self.start[0])


def pair_of(row: Row) -> Pair:
    return tuple(dict.fromkeys(figure.job for figure in (row.weft, row.baseline) if figure))


def measure(bench: Bench, rows: list[Row], rounds: int) -> Samples:
    samples: Samples = {pair_of(row): [] for row in rows}
    for number in range(rounds):
        for index, (pair, runs) in enumerate(samples.items(), 1):
            if sys.stderr.isatty():
                print(f"\rround {number + 1} of {rounds}, pair {index} of {len(samples)}\033[K", end="",
                      file=sys.stderr)
            runs.append({job: job.run(bench) for job in (pair if number % 2 == 0 else reversed(pair))})
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr)
    return samples


def median_interval(values: list[float]) -> Optional[tuple[float, float]]:
    """The narrowest pair of order statistics that holds the true median with at least CONFIDENCE."""
    ordered, count = sorted(values), len(values)
    found = None
    for skipped in range(count // 2):
        if 2 * sum(math.comb(count, below) for below in range(skipped + 1)) / 2 ** count <= 1 - CONFIDENCE:
            found = ordered[skipped], ordered[-1 - skipped]
    return found


def summarise(label: str, values: list[float]) -> Summary:
    # perftest prints inf or nan when other load spoils the calibration of its clock.
    values = [value for value in values if math.isfinite(value)]
    return Summary(label, statistics.median(values) if values else None, median_interval(values), values)


def judge(row: Row, samples: Samples) -> Outcome:
    def values(figure: Figure) -> list[float]:
        return [run[figure.job].get(figure.name, math.nan) for run in samples[pair_of(row)]]

    outcome = Outcome(row.name, row.unit, summarise(row.weft.label, values(row.weft)))
    if row.baseline:
        outcome.baseline = summarise(row.baseline.label, values(row.baseline))
        outcome.ratio = summarise("ratio", [ours / theirs for ours, theirs
                                            in zip(values(row.weft), values(row.baseline)) if theirs])
    judged = (outcome.ratio or outcome.weft).median
    bounds = [(">=", row.at_least), ("<=", row.at_most)]
    if goal := ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None):
        outcome.goal = goal
        outcome.met = (judged is not None and (row.at_least is None or judged >= row.at_least)
                       and (row.at_most is None or judged <= row.at_most))
    return outcome
