"""Writes the lessons, their traces and the sources that they name as HTML pages."""

import html
import os
import re
import shlex
import tempfile
from pathlib import Path

import markdown  # type: ignore[import]

from course.lessons import COURSE, ROOT, Student
from harness.ports import free_port
from harness.process import Process

PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
<nav>{links}</nav>
<main>{body}</main>
</html>
"""
INDEX = COURSE / "README.md"
# Every lesson's program is written with these helpers.
HELPERS = ROOT / "examples/course/lesson.h"
TRACE_LINKS = '<nav id="links">'


def title_of(path: Path) -> str:
    if path.suffix != ".md":
        return path.name
    return path.read_text("utf-8").split("\n", 1)[0].lstrip("# ")


class Site:
    def __init__(self, build: Path, directory: Path) -> None:
        self.build = build
        self.directory = directory
        # Each source file, and the lessons that link to it.
        self.sources: dict[Path, list[Path]] = {HELPERS: [], HELPERS.with_suffix(".c"): []}

    def page_of(self, path: Path) -> Path:
        if not path.is_relative_to(COURSE) or path.suffix != ".md":
            return self.directory / "source" / f"{path.relative_to(ROOT)}.html"
        name = "index.html" if path.name == "README.md" else f"{path.stem}.html"
        return self.directory / path.relative_to(COURSE).with_name(name)

    def links(self, page: Path, targets: list[Path]) -> str:
        titles = {self.page_of(target): html.escape(title_of(target)) for target in targets}
        return " ".join(f'<a href="{os.path.relpath(other, page.parent)}">{title}</a>'
                        for other, title in titles.items() if other != page)

    def write(self, page: Path, title: str, body: str, related: list[Path]) -> None:
        page.parent.mkdir(parents=True, exist_ok=True)
        style = Path(__file__).with_name("course.css").read_text()
        links = self.links(page, [INDEX, *related])
        page.write_text(PAGE.format(title=html.escape(title), style=style, links=links, body=body), "utf-8")

    def add_sources(self) -> None:
        """Call this last, when it is known which lessons lead to each source."""
        for path, lessons in self.sources.items():
            name = str(path.relative_to(ROOT))
            body = f'<h1>{name}</h1><pre class="source">{html.escape(path.read_text("utf-8"))}</pre>'
            helpers = [HELPERS.with_suffix(".c") if path == HELPERS else HELPERS]
            self.write(self.page_of(path), name, body, [*lessons, *helpers])

    def add_text(self, path: Path, text: str) -> None:
        page = self.page_of(path)

        def relink(link: re.Match[str]) -> str:
            target = (path.parent / link[1]).resolve()
            if self.page_of(target).is_relative_to(self.directory / "source"):
                self.sources.setdefault(target, []).append(path)
            return f"]({os.path.relpath(self.page_of(target), page.parent)})"

        text = re.sub(r"\]\((?!https:)([\w./-]+)\)", relink, text)
        body = markdown.markdown(text, extensions=["fenced_code", "tables"])
        body = re.sub(r'(^|(?<=language-console">))(\$ .*)', r"<b>\2</b>", body, flags=re.MULTILINE)
        self.write(page, title_of(path), body, [])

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
                way_back = TRACE_LINKS + self.links(view, [path, HELPERS])
                view.write_text(view.read_text("utf-8").replace(TRACE_LINKS, way_back, 1), "utf-8")
                links += f'\n<p><a class="trace" href="{view.name}">Explore {trace}</a></p>\n'
            return links

        with tempfile.TemporaryDirectory() as directory:
            student = Student(ROOT, Path(directory), lambda command: Process(command, env=variables))
            self.add_text(path, student.follow(path.read_text("utf-8"), add_trace_views))
