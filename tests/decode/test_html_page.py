"""The page of `weft decode --html`, used in Chromium as a person would use it."""

import json
import struct

import pytest
from selenium.webdriver.common.keys import Keys

from harness.browser import chromium, open_page, wait_for, wait_for_inspector
from support.stage import SOURCE, copy_for_everyone

MARKUP = b'</script><img src=x onerror="document.title=1">&amp;\\'


def fpdu(ulpdu):
    return struct.pack(">H", len(ulpdu)) + ulpdu + bytes(-(2 + len(ulpdu)) % 4 + 4)


def send(msn, payload):
    return fpdu(struct.pack(">BBIIII", 0x41, 0x43, 0, 0, msn, 0) + payload)


def write(stag, offset, payload):
    return fpdu(struct.pack(">BBIQ", 0xc1, 0x40, stag, offset) + payload)


def save_capture(path, *connections, private_data=b""):
    """Each connection is the FPDUs that its client sends, without CRCs, each in a frame of its own."""
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 101))
        for number, fpdus in enumerate(connections):
            sent = [1, 1]

            def put(end, data):
                ports, hosts = [40000 + number, 7000], [bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])]
                size = 40 + len(data)
                file.write(struct.pack("<IIII", 1, 0, size, size) + struct.pack(
                    ">BBHIBBH4s4sHHIIBBHI", 0x45, 0, size, 0, 64, 6, 0, hosts[end], hosts[1 - end],
                    ports[end], ports[1 - end], sent[end], sent[1 - end], 0x50, 0x18, 65535, 0) + data)
                sent[end] += len(data)

            put(0, b"MPA ID Req Frame" + struct.pack(">BBH", 0, 1, len(private_data)) + private_data)
            put(1, b"MPA ID Rep Frame" + struct.pack(">BBH", 0, 1, 0))
            for data in fpdus:
                put(0, data)
    path.chmod(0o644)
    return path


def many(count):
    """Sends, of which every thousandth gives way to a Write."""
    for i in range(count):
        yield write(0xabc00, i, b"w%d" % i) if i % 1000 == 999 else send(i + 1 - i // 1000, b"s%d" % i)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(found => found.textContent)", selector)

    def text(self, selector):
        [only] = self.texts(selector)
        return only

    def press(self, *keys):
        for key in keys:
            self.browser.switch_to.active_element.send_keys(key)
        wait_for_inspector(self.browser)

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()
        wait_for_inspector(self.browser)

    def chosen_frame(self):
        """It must also be in view."""
        wait_for(self.browser, """(() => {
            const row = document.querySelector('[aria-selected=true]')?.getBoundingClientRect();
            const view = byId('scroller').getBoundingClientRect();
            return row && row.top >= view.top - 1 && row.bottom <= view.bottom + 1; })()""")
        return int(self.text("[aria-selected=true] .gutter span:first-child"))

    def bytes_of(self, selector):
        return bytes.fromhex("".join(self.texts(f".byte{selector}")))


@pytest.fixture(scope="module")
def browser():
    with chromium(1440, 860) as running:
        yield running


@pytest.fixture
def show(host, browser):
    def decode_and_open(capture, fragment=""):
        assert host.command("decode", "--html", "page.html", capture).stdout == ""
        open_page(browser, host.scratch / "page.html", fragment)
        return Page(browser)

    yield decode_and_open
    assert [entry for entry in browser.get_log("browser") if entry["level"] != "INFO"] == []


def test_filtering_and_choosing_among_100000_messages(host, show):
    page = show(save_capture(host.scratch / "many.pcap", many(99_998)))
    assert page.text("#shown") == "100,000 of 100,000 rows"
    assert "100,000 messages" in page.text("#totals") and "0 errors" in page.text("#totals")
    page.press(Keys.END)
    assert page.chosen_frame() == 100_000 and page.bytes_of(".layer-payload") == b"s99997"
    assert len(page.texts(".row")) < 60

    page.click("#operations [data-op=write]")
    assert page.text("#shown") == "99 of 100,000 rows"
    page.click(".row:nth-child(3)")
    assert page.chosen_frame() == 3002 and page.bytes_of(".layer-payload") == b"w2999"

    page.press(Keys.ESCAPE)
    assert page.text("#shown") == "100,000 of 100,000 rows" and page.chosen_frame() == 3002
    page.press("/", "SEND -write frame:54321", Keys.ENTER)
    assert page.text("#shown") == "1 of 100,000 rows" and page.bytes_of(".layer-payload") == b"s54318"
    page.press("/", "no such words", Keys.ENTER, Keys.DOWN, "n", "]", Keys.RIGHT)
    assert page.texts(".row") == [] and page.texts(".byte") == []

    page.press(Keys.ESCAPE)
    page.browser.execute_script("byId('scroller').scrollTop = 70000 * ROW_HEIGHT")
    wait_for(page.browser, "byId('row-70000')")


def test_the_writers_memory_does_not_grow(host):
    def peak_kib(count):
        capture = save_capture(host.scratch / "many.pcap", many(count))
        # A child of pytest would start with pytest's own peak.
        decode = host.spawn("time", "-f", "%M", host.weft, "decode", "--html", "page.html", capture)
        return int(decode.wait().stderr)

    assert peak_kib(100_000) < peak_kib(10_000) + 2048


def test_bytes_are_coloured_by_layer_and_each_field_is_explained(host, show):
    page = show(save_capture(host.scratch / "one.pcap", [write(0xabc01, 0x1000, b"hello")]), "#frame=3")
    assert page.bytes_of("") == write(0xabc01, 0x1000, b"hello")
    assert page.bytes_of(".layer-mpa") == b"\x00\x13" + bytes(7)
    assert page.bytes_of(".layer-ddp") == struct.pack(">BIQ", 0xc1, 0xabc01, 0x1000)
    assert page.bytes_of(".layer-rdmap") == b"\x40"
    assert page.browser.execute_script("""return new Set([...document.querySelectorAll('.byte[class*=layer]')]
        .map(byte => getComputedStyle(byte).backgroundColor)).size""") == 4
    assert all(len(explanation) > 15 for explanation in page.texts(".field p"))

    names = page.texts(".field b")
    page.press(*[Keys.RIGHT] * (names.index("Last (L)") + 1))
    assert page.bytes_of(".lit") == b"\xc1"
    page.click(".line .byte:nth-child(6)")
    assert page.text(".field.lit b") == "STag" and "RFC 5041" in page.text(".field.lit cite")
    assert page.bytes_of(".lit") == b"\x00\x0a\xbc\x01"


def test_a_long_message_keeps_its_start_and_its_trailer(host, show):
    page = show(save_capture(host.scratch / "long.pcap", [send(1, b"x" * 19_997 + b"end")]), "#frame=3")
    page.click("button.fold")
    left_out = int(page.text(".fold").split()[0].replace(",", ""))
    assert len(page.bytes_of(".layer-payload")) + left_out == 20_000
    assert page.bytes_of("").endswith(b"xend" + bytes(4))


def test_connections_and_findings(host, show):
    page = show(save_capture(host.scratch / "two.pcap", [send(1, b"a")], [send(1, b"b"), send(7, b"c")]))
    page.press("n")
    assert page.chosen_frame() == 7 and "RFC 5041" in page.text("p.finding.error")
    assert "10.0.0.1:40001" in page.texts(".end small")
    page.press(Keys.UP, "k")
    assert page.chosen_frame() == 5
    page.click("#faults")
    assert page.text("#shown") == "1 of 7 rows"
    page.press(Keys.ESCAPE)
    page.click("#connection [value='1']")
    assert page.text("#shown") == "3 of 7 rows"


def test_text_from_a_peer_or_a_file_name_stays_text(host, show):
    name = '<img src=x onerror="document.title=1">\\.pcap'
    page = show(save_capture(host.scratch / name, [send(1, MARKUP)], private_data=MARKUP))
    assert page.text("h1") == name and page.browser.title.startswith(name)
    assert page.bytes_of(".layer-payload") == MARKUP
    assert MARKUP.decode() in "".join(page.texts(".line .text"))
    assert page.texts("img") == []


@pytest.mark.parametrize("capture",
                         ["ddp_rdmap/captures/siw-bad-rkey.pcap", "roce/captures/rxe-rping-ipv4.pcap"])
def test_the_page_has_the_messages_that_json_has(host, show, capture):
    copy = copy_for_everyone(SOURCE / "tests" / capture, host.scratch / "copy.pcap")
    records = map(json.loads, host.command("decode", "--json", copy).stdout.splitlines())
    expected = [record for record in records if "crc" in record]
    page = show(copy)
    assert f"{len(expected)} messages" in page.text("#totals")
    for record in expected[:6]:
        assert page.chosen_frame() == record["frame"]
        assert len(page.texts(f"[aria-selected=true][data-op='{record['op']}']")) == 1
        assert page.texts(".field") and page.bytes_of("[class*=layer]")
        page.press(Keys.DOWN)


def test_a_request_leads_from_post_to_wire_to_completion(host, show):
    host.run(host.build / "examples/selective_signaling", settings={"trace.file": "run.pcapng"})
    page = show(host.scratch / "run.pcapng")
    page.click("#operations [data-op=read-request]")
    page.press(Keys.END)
    steps = page.texts(".steps button")
    assert steps[0].startswith("Post") and steps[1] == "Read Request" and steps[-1].startswith("Completion")
    page.press("[")
    assert page.text("#inspector h2") == steps[0] and "wr_id" in page.texts("dt")
    assert len(page.texts("[aria-selected=true] .at-first.rightwards")) == 1
    page.click(".steps button:last-child")
    assert len(page.texts("[aria-selected=true] .at-first.leftwards")) == 1


def test_an_empty_capture_and_a_page_that_was_cut_short(host, show):
    page = show(save_capture(host.scratch / "empty.pcap"))
    assert page.text("#shown") == "0 of 0 rows"

    host.command("decode", "--html", "cut.html", save_capture(host.scratch / "many.pcap", many(10_000)))
    cut = host.scratch / "cut.html"
    cut.write_bytes(cut.read_bytes()[:cut.stat().st_size * 2 // 3])
    open_page(page.browser, cut)
    assert "cut short" in page.text("#totals") and page.chosen_frame() == 1


def test_mistakes_are_named_and_spoil_no_file(host):
    capture = save_capture(host.scratch / "one.pcap", [send(1, b"a")])
    assert "no/page.html" in host.command("decode", "--html", "no/page.html", capture, status=1).stderr
    assert "No space" in host.command("decode", "--html", "/dev/full", capture, status=1).stderr
    assert "--json" in host.command("decode", "--html", "page.html", "--json", capture, status=2).stderr

    host.spawn("cp", capture, "own.pcap").wait()
    assert "the capture itself" in host.command("decode", "--html", "own.pcap", "own.pcap", status=2).stderr
    host.spawn("sh", "-c", "echo '<html>' > page.html").wait()
    host.command("decode", "--html", "own.pcap", "page.html", status=2)
    assert (host.scratch / "own.pcap").read_bytes() == capture.read_bytes()

    assert host.command("decode", "--html", "-", capture).stdout.startswith("<!DOCTYPE html>")
