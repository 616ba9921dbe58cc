"""Takes the README's picture of `weft decode --html`, from lesson 7's trace."""

import os
import sys
import tempfile
from pathlib import Path

from selenium.webdriver.common.keys import Keys

from course.lessons import ROOT, Student
from harness.browser import chromium, open_page, wait_for_inspector
from harness.process import Process


def main(build: Path, picture: Path) -> None:
    variables = {**os.environ, "BUILD_DIR": str(build)}
    with tempfile.TemporaryDirectory() as directory, chromium(1440, 860) as browser:
        student = Student(ROOT, Path(directory), lambda command: Process(command, env=variables))
        student.type("make one_io; weft run --trace io.pcapng ./one_io; weft decode --html io.html io.pcapng")
        open_page(browser, Path(directory, "io.html"))
        browser.switch_to.active_element.send_keys(Keys.END)
        wait_for_inspector(browser)
        browser.find_element("css selector", ".row.message[data-op=send]").click()
        wait_for_inspector(browser)
        browser.save_screenshot(str(picture))
    print(f"The picture is at {picture}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else ROOT / "docs/decode.png")
