"""Takes the README's picture of `weft decode --html`, from the traces of rping's two processes."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from selenium.webdriver.common.keys import Keys

from course.lessons import ROOT
from harness.browser import chromium, open_page, wait_for_inspector
from harness.ports import free_port
from harness.process import Process, ProcessError


def draw_rping(weft: Path, directory: Path) -> Path:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("WEFT_")}
    port = free_port()

    def start(side: str) -> Process:
        rping = ["rping", f"-{side[0]}", "-a", "127.0.0.1", "-p", port, "-C", 3]
        return Process([weft, "run", "--trace", f"{side}.pcapng", *rping], variables, directory)

    with start("server") as server:
        server.wait_for_listener(port)
        start("client").wait()
        server.wait()
    Process([weft, "decode", "--html", "rping.html", "client.pcapng", "server.pcapng"], cwd=directory).wait()
    return directory / "rping.html"


def take_picture(build: Path) -> bytes:
    with tempfile.TemporaryDirectory() as directory, chromium(1440, 860) as browser:
        open_page(browser, draw_rping(build.resolve() / "tools/weft", Path(directory)))
        # The client's first Send is chosen, and then its post is scrolled to the top.
        browser.find_element("css selector", "#operations [data-op=send]").click()
        browser.find_element("css selector", ".row").click()
        browser.switch_to.active_element.send_keys(Keys.ESCAPE)
        wait_for_inspector(browser)
        browser.execute_script("""const post = document.querySelector('.row.related');
                                  byId('scroller').scrollTop = post.dataset.index * ROW_HEIGHT""")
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
