"""Runs every lesson, and writes the course as HTML pages that need nothing but a browser."""

import argparse
import sys
from pathlib import Path

from course.lessons import COURSE, LESSONS
from course.site import Site
from harness.process import ProcessError


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev course", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("directory", type=Path, nargs="?", help="where the pages go; by default build/course")
    arguments = parser.parse_args()
    site = Site(arguments.build.resolve(), (arguments.directory or arguments.build / "course").resolve())
    try:
        site.add_text(COURSE / "README.md", (COURSE / "README.md").read_text("utf-8"))
        for lesson in LESSONS:
            site.add_lesson(lesson)
        site.add_sources()
    except (OSError, ProcessError) as error:
        print(f"tools/dev course: {error}", file=sys.stderr)
        return 1
    print(f"The course is at {site.directory}/index.html")
    return 0


if __name__ == "__main__":
    sys.exit(main())
