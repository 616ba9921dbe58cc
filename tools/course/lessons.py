"""Follows a lesson as a student would: types the `console` blocks, and applies the `diff` blocks."""

import re
import shlex
from pathlib import Path
from typing import Callable

from harness.process import Process

ROOT = Path(__file__).resolve().parents[2]
COURSE = ROOT / "docs/course"
LESSONS = sorted([*COURSE.glob("[0-9]*.md"), *COURSE.glob("solutions/[0-9]*.md")])

BLOCK = re.compile(r"^```(console|diff)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)

# What differs from run to run.
CHANCE_VALUE = re.compile(r"""
      (?P<key> (?<=STag[ ])0x\w+ | (?<=key[ =])0x\w+ | (?<=invalidate=)0x\w+ )
    | (?P<address> \b0x[0-9a-f]{10,12}\b )
    | (?P<qp> (?<=QP[ ])\d+ | (?<=qp=)\d+ )
""", re.VERBOSE)
PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+")


def masked(text: str) -> str:
    """Numbers each kind of chance value in order of appearance, so it still matters which ones are equal."""
    seen: dict[object, list[int]] = {}

    def mask(value: re.Match[str]) -> str:
        values = seen.setdefault(value.lastgroup, [])
        number = int(value[0], 0)
        if number not in values:
            values.append(number)
        return f"<{value.lastgroup} {values.index(number) + 1}>"

    return PORT.sub("<port>", CHANCE_VALUE.sub(mask, text))


class Student:
    """Works in `directory`, with programs that `start` starts. `source` is weft's source tree."""

    def __init__(self, source: Path, directory: Path, start: Callable[[list[str]], Process]) -> None:
        self.directory = directory
        self._setup = shlex.join(["source", str(source / "docs/course/setup.sh"), str(directory)])
        self._start = start

    def type(self, command: str) -> str:
        """Returns what the terminal shows. The command must succeed."""
        script = f"exec 2>&1\n{self._setup}\n{command}"
        return self._start(["bash", "-eo", "pipefail", "-c", script]).wait().stdout

    def edit(self, diff: str) -> None:
        """The diff is `--- FILE`, and then hunks that are divided by `@@` and found by their text."""
        heading, changes = diff.split("\n", 1)
        self.type(":")  # Copies the programs, if this is the first step.
        path = self.directory / heading.removeprefix("--- ")
        text = path.read_text()
        for hunk in changes.split("@@\n"):
            lines = hunk.splitlines()
            old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != other) for other in "+-")
            if text.count(old) != 1:
                raise ValueError(f"{path.name} has these lines {text.count(old)} times, not once:\n{old}")
            text = text.replace(old, new)
        path.write_text(text)

    def follow(self, lesson: str, after_block: Callable[[list[str]], str] = lambda commands: "") -> str:
        """Returns the lesson with this run's outputs, and after each block what `after_block` adds."""
        def follow_block(block: re.Match[str]) -> str:
            if block[1] == "diff":
                self.edit(block[2])
                return block[0]
            commands = re.findall(r"^\$ (.*)", block[2], re.MULTILINE)
            session = "".join(f"$ {command}\n{self.type(command)}" for command in commands)
            return f"```console\n{session}```\n{after_block(commands)}"

        return BLOCK.sub(follow_block, lesson)
