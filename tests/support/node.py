"""Talks to a running soak_node."""

import json
from typing import Callable

from harness.process import Process

Report = dict[str, float]


class Node:
    """tools/soak/node.c lists the orders."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def ask(self, order: str) -> Report:
        lines = self.process.stdout.count("\n")
        self.process.send_line(order)
        self.process.wait_until(lambda: self.process.stdout.count("\n") > lines, f"answering '{order}'")
        report: Report = json.loads(self.process.stdout.splitlines()[-1])
        return report

    def await_report(self, condition: Callable[[Report], bool], what: str) -> Report:
        self.process.wait_until(lambda: condition(self.ask("report")), what)
        return self.ask("report")
