"""Headless Chromium, for the pages of `weft decode --html`."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

from harness.process import TIME_LIMIT

# Chromium must fetch nothing of its own accord.
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage",
         "--host-resolver-rules=MAP * ~NOTFOUND"]


def _find(program: str) -> str:
    path = shutil.which(program)
    if not path:
        raise FileNotFoundError(f"{program} is not on PATH; `tools/dev packages test` installs it")
    return path


def resize(browser: Any, width: int, height: int) -> None:
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


@contextmanager
def chromium(width: int, height: int) -> Iterator[Any]:
    options: Any = webdriver.ChromeOptions()
    options.binary_location = _find("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium syncs its profile often, which is slow on a busy disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as profile:
        # Chromium refuses to start its sandbox as root.
        for flag in [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
            options.add_argument(flag)
        browser: Any = webdriver.Chrome(service=Service(_find("chromedriver")), options=options)
        try:
            browser.set_script_timeout(TIME_LIMIT)
            resize(browser, width, height)
            yield browser
        finally:
            browser.quit()


def wait_for(browser: Any, condition: str) -> None:
    """Waits until a JavaScript expression is true."""
    waiting: Any = WebDriverWait(browser, TIME_LIMIT, 0.02)
    waiting.until(lambda _: browser.execute_script(f"return {condition}"), condition)


def open_page(browser: Any, page: Path, fragment: str = "") -> None:
    browser.get("about:blank")
    browser.get(page.resolve().as_uri() + fragment)
    wait_for(browser, "document.body.ariaBusy === 'false'")
    wait_for_inspector(browser)


def wait_for_inspector(browser: Any) -> None:
    """A scroll redraws the rows in the next frame, and the chosen row's details come later still."""
    browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
    wait_for(browser, "byId('inspector').dataset.index === "
                      "byId('scroller').getAttribute('aria-activedescendant')?.replace('row-', '')")
