"""Takes the README's picture of `weft decode --html`, from lesson 7's trace."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from selenium.webdriver.common.keys import Keys

from course.lessons import ROOT, Student
from harness.browser import chromium, open_page, wait_for_inspector
from harness.process import Process, ProcessError


def take_picture(build: Path) -> bytes:
    variables = {**os.environ, "BUILD_DIR": str(build)}
    with tempfile.TemporaryDirectory() as directory, chromium(1440, 860) as browser:
        student = Student(ROOT, Path(directory), lambda command: Process(command, env=variables))
        student.type("make one_io; weft run --trace io.pcapng ./one_io; weft decode --html io.html io.pcapng")
        open_page(browser, Path(directory, "io.html"))
        browser.switch_to.active_element.send_keys(Keys.END)
        wait_for_inspector(browser)
        browser.find_element("css selector", ".row.message[data-op=send]").click()
        wait_for_inspector(browser)
        return bytes(browser.get_screenshot_as_png())


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev picture", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("file", type=Path, nargs="?", default=ROOT / "docs/decode.png",
                        help="where the picture goes; by default docs/decode.png")
    arguments = parser.parse_args()
    try:
        arguments.file.write_bytes(take_picture(arguments.build))
    except (OSError, ProcessError) as error:
        print(f"tools/dev picture: {error}", file=sys.stderr)
        return 1
    print(f"The picture is at {arguments.file}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
