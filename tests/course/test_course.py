"""Every command of docs/course gives the output that stands beside it.

With REWRITE_COURSE=1, a lesson whose output has changed is rewritten instead.
"""

import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from course.lessons import BLOCK, COURSE, LESSONS, ROOT, Student, masked
from harness.ports import free_port
from support.stage import copy_for_everyone


def name_of(lesson):
    return str(lesson.relative_to(COURSE))


@pytest.fixture(scope="module")
def source(stage):
    """The parts of the source tree that the course uses, where every user can read them."""
    tree = stage / "course-source"
    linked = {(page.parent / link).resolve() for page in COURSE.rglob("*.md")
              for link in re.findall(r"\]\((\.\.[\w./-]+)\)", page.read_text())}
    for part in ["docs/course", "examples", "provider/include", "tools/course", "tools/harness"]:
        shutil.copytree(ROOT / part, tree / part)
    for path in linked:
        copy = tree / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    yield copy_for_everyone(tree, stage / "course-source-open")
    shutil.rmtree(tree)
    shutil.rmtree(stage / "course-source-open")


@pytest.fixture
def student(host, source):
    variables = {"BUILD_DIR": str(host.build), "WEFT_ROCE_UDP_PORT": str(free_port())}
    return Student(source, host.scratch / "weft-course", lambda command: host.spawn(*command, env=variables))


@pytest.mark.parametrize("lesson", LESSONS, ids=name_of)
def test_commands_give_what_the_lesson_shows(student, lesson):
    expected = lesson.read_text()
    assert "\n$ weft run " in expected
    seen = student.follow(expected)
    if os.environ.get("REWRITE_COURSE") and masked(seen) != masked(expected):
        lesson.write_text(seen)
    else:
        assert masked(seen) == masked(expected)


def test_each_lesson_has_its_parts_and_a_solution():
    lessons = [lesson for lesson in LESSONS if lesson.parent == COURSE]
    assert len(lessons) >= 8
    for lesson in lessons:
        text = lesson.read_text()
        assert "\n## Source\n" in text and "\n## Exercise\n" in text and "\n$ weft decode " in text
        assert f"(solutions/{lesson.name})" in text and COURSE / "solutions" / lesson.name in LESSONS
        assert f"({lesson.name})" in (COURSE / "README.md").read_text()
    for lesson in LESSONS:
        assert not re.search(r"^(\$ |```sh)", BLOCK.sub("", lesson.read_text()), re.MULTILINE), "never run"


def test_masks_hide_chance_but_not_sameness():
    line = "STag {} at 0x10000, key {}, 127.0.0.1:{}".format
    assert masked(line("0x1200", "0x1200", 40000)) == masked(line("0x340", "0x0340", 50000))
    assert masked(line("0x1200", "0x1200", 40000)) != masked(line("0x1200", "0x3400", 40000))
    assert "at 0x10000" in masked(line("0x1200", "0x1200", 40000))


def test_setup_keeps_what_a_student_changed(student):
    assert student.type("echo mine > one_send.c") == ""
    assert student.type("cat one_send.c") == "mine\n"


class Links(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.targets = []
        self.feed(page.read_text())

    def handle_starttag(self, tag, attributes):
        self.targets += [value for name, value in attributes if name in ("href", "src")]


def test_pages_hold_every_lesson_with_its_traces_and_sources(host, source):
    site = host.scratch / "pages"
    host.spawn("/usr/bin/python3", "-B", "-m", "course", host.build, site,
               env={"PYTHONPATH": str(source / "tools")}).wait(timeout=280)
    for lesson in LESSONS:
        page = site / Path(name_of(lesson)).with_suffix(".html")
        assert page.read_text().count('class="trace"') == lesson.read_text().count(" --trace ")
    for page in site.rglob("*.html"):
        for target in Links(page).targets:
            assert target.startswith("https:") or (page.parent / target).is_file(), f"{page}: {target}"
    assert "Framer::finish" in (site / "source/mpa/framer.cpp.html").read_text()
