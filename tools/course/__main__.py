"""Runs every lesson, and writes the course as HTML pages that need nothing but a browser."""

import argparse
import html
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import markdown  # type: ignore[import]

from course.lessons import COURSE, LESSONS, ROOT, Student
from harness.ports import free_port
from harness.process import Process, ProcessError

PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
<nav><a href="{home}">A course on iWARP</a></nav>
<main>{body}</main>
</html>
"""


class Site:
    def __init__(self, build: Path, directory: Path) -> None:
        self.build = build
        self.directory = directory

    def page_of(self, path: Path) -> Path:
        if not path.is_relative_to(COURSE) or path.suffix != ".md":
            return self.directory / "source" / f"{path.relative_to(ROOT)}.html"
        name = "index.html" if path.name == "README.md" else f"{path.stem}.html"
        return self.directory / path.relative_to(COURSE).with_name(name)

    def write(self, page: Path, title: str, body: str) -> None:
        page.parent.mkdir(parents=True, exist_ok=True)
        style = Path(__file__).with_name("course.css").read_text()
        home = os.path.relpath(self.directory / "index.html", page.parent)
        page.write_text(PAGE.format(title=html.escape(title), style=style, home=home, body=body), "utf-8")

    def add_source(self, path: Path) -> None:
        name = str(path.relative_to(ROOT))
        text = html.escape(path.read_text("utf-8"))
        self.write(self.page_of(path), name, f"<h1>{name}</h1><pre>{text}</pre>")

    def add_text(self, path: Path, text: str) -> None:
        page = self.page_of(path)

        def relink(link: re.Match[str]) -> str:
            target = (path.parent / link[1]).resolve()
            if self.page_of(target).is_relative_to(self.directory / "source"):
                self.add_source(target)
            return f"]({os.path.relpath(self.page_of(target), page.parent)})"

        text = re.sub(r"\]\((?!https:)([\w./-]+)\)", relink, text)
        body = markdown.markdown(text, extensions=["fenced_code", "tables"])
        body = re.sub(r'(^|(?<=language-console">))(\$ .*)', r"<b>\2</b>", body, flags=re.MULTILINE)
        self.write(page, text.split("\n", 1)[0].lstrip("# "), body)

    def add_lesson(self, path: Path) -> None:
        page = self.page_of(path)
        page.parent.mkdir(parents=True, exist_ok=True)
        variables = {name: value for name, value in os.environ.items() if not name.startswith("WEFT_")}
        variables.update(BUILD_DIR=str(self.build), WEFT_ROCE_UDP_PORT=str(free_port()))

        def add_trace_views(commands: list[str]) -> str:
            links = ""
            for trace in re.findall(r"--trace (\S+)", "\n".join(commands)):
                view = page.with_name(f"{page.stem}-{Path(trace).stem}.html")
                student.type(shlex.join(["weft", "decode", "--html", str(view), trace]))
                links += f'\n<p><a class="trace" href="{view.name}">Explore {trace}</a></p>\n'
            return links

        with tempfile.TemporaryDirectory() as directory:
            student = Student(ROOT, Path(directory), lambda command: Process(command, env=variables))
            self.add_text(path, student.follow(path.read_text("utf-8"), add_trace_views))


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
    except (OSError, ProcessError) as error:
        print(f"tools/dev course: {error}", file=sys.stderr)
        return 1
    print(f"The course is at {site.directory}/index.html")
    return 0


if __name__ == "__main__":
    sys.exit(main())
