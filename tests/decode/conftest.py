"""One browser for all the tests of the page."""

import pytest

from decode.craft import save
from decode.page import Page
from harness.browser import chromium, open_page, resize


@pytest.fixture(scope="package")
def running_browser():
    with chromium(1440, 860) as running:
        yield running


@pytest.fixture
def browser(running_browser):
    resize(running_browser, 1440, 860)
    yield running_browser
    assert [entry for entry in running_browser.get_log("browser") if entry["level"] != "INFO"] == []


@pytest.fixture
def show(host, browser):
    """Each capture is a path, or a file's bytes."""
    def decode_and_open(*captures, fragment="", options=()):
        paths = [save(host, f"{number}.pcap", each) if isinstance(each, bytes) else each
                 for number, each in enumerate(captures, 1)]
        assert host.command("decode", *options, "--html", "page.html", *paths).stdout == ""
        open_page(browser, host.scratch / "page.html", fragment)
        return Page(browser)
    return decode_and_open
