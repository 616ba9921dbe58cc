"""The page of `weft decode --html`, used in Chromium as a person would use it."""

import json
import struct

import pytest
from selenium.webdriver.common.keys import Keys

from decode.craft import CLIENT, Talk, pcap, roce
from harness.browser import open_page, resize, wait_for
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


def test_filtering_and_choosing_among_300000_messages(host, show):
    page = show(save_capture(host.scratch / "many.pcap", many(299_998)))
    assert page.text("#shown") == "300,000 of 300,000 rows"
    assert "300,000 messages" in page.text("#totals") and "0 errors" in page.text("#totals")
    page.press(Keys.END)
    assert page.chosen_frame() == 300_000 and page.bytes_of(".layer-payload") == b"s299997"
    assert len(page.texts(".row")) < 60

    page.click("#operations [data-op=write]")
    assert page.text("#shown") == "299 of 300,000 rows"
    page.click(".row:nth-child(3)")
    assert page.chosen_frame() == 3002 and page.bytes_of(".layer-payload") == b"w2999"

    page.press(Keys.ESCAPE)
    assert page.text("#shown") == "300,000 of 300,000 rows" and page.chosen_frame() == 3002
    page.press("/", "SEND -write frame:54321", Keys.ENTER)
    assert page.text("#shown") == "1 of 300,000 rows" and page.bytes_of(".layer-payload") == b"s54318"
    page.press("/", "no such words", Keys.ENTER, Keys.DOWN, "n", "]", Keys.RIGHT)
    assert page.texts(".row") == [] and page.texts(".byte") == []

    page.press(Keys.ESCAPE)
    # So many rows are higher than a browser lets an element be.
    page.browser.execute_script("byId('scroller').scrollTop = byId('scroller').scrollHeight / 2")
    wait_for(page.browser, "byId('row-150000')")
    page.browser.execute_script("location.hash = '#frame=250001'")
    wait_for(page.browser, "byId('inspector').dataset.index === '250000'")
    page.press(Keys.PAGE_DOWN, Keys.PAGE_UP, Keys.UP)
    assert page.chosen_frame() == 250_000
    page.press("s")
    assert page.texts("#cards tr")[1].startswith("send299,699")


def test_the_writers_memory_does_not_grow(host):
    def peak_kib(count):
        capture = save_capture(host.scratch / "many.pcap", many(count))
        # A child of pytest would start with pytest's own peak.
        decode = host.spawn("time", "-f", "%M", host.weft, "decode", "--html", "page.html", capture)
        return int(decode.wait().stderr)

    assert peak_kib(100_000) < peak_kib(20_000) + 2048


def test_bytes_are_coloured_by_layer_and_each_field_is_explained(host, show):
    page = show(save_capture(host.scratch / "one.pcap", [write(0xabc01, 0x1000, b"hello")]),
                fragment="#frame=3")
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
    page = show(save_capture(host.scratch / "long.pcap", [send(1, b"x" * 19_997 + b"end")]),
                fragment="#frame=3")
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


def test_more_connections_than_the_menu_lists(host, show):
    page = show(save_capture(host.scratch / "many.pcap", *([send(1, b"c%d" % i)] for i in range(1, 601))))
    assert "600 connections" in page.text("#totals")
    assert len(page.texts("#connection option:enabled")) == 501 and "#501" in page.text("option:disabled")
    page.press("/", "#600", Keys.ENTER, Keys.END)
    assert page.text("#shown") == "3 of 1,800 rows" and page.bytes_of(".layer-payload") == b"c600"
    assert page.texts(".end small")[0] == "10.0.0.1:40599"
    page.press("s")
    assert page.texts("#cards h3") == ["Connection 600: iWARP"]
    page.press(Keys.ESCAPE)
    page.click("#cards button")
    assert len(page.texts("#cards h3")) == 48 and "552 connections" in page.text("#cards button")


@pytest.mark.parametrize("width", [390, 1440])
def test_ipv6_ends_are_shown_whole(show, browser, width):
    hosts = ("2001:db8:1111:2222:3333:4444:5555:6666", "2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff")
    resize(browser, width, 860)
    iwarp = [each.packet(6) for each in Talk().connect().segments]
    page = show(pcap([roce(CLIENT, 4, 0, b"six", hosts=hosts), *iwarp]))
    assert tuple(page.texts(".end small")) == hosts and not page.overflows()
    assert browser.execute_script(
        "return [...document.querySelectorAll('.end small')].every(at => at.scrollWidth <= at.clientWidth)")
    page.press(Keys.END)
    assert page.texts(".end small") == ["[2001:db8::1]:40000", "[2001:db8::2]:5445"]


def test_text_from_a_peer_or_a_file_name_stays_text(host, show):
    name = '<img src=x onerror="document.title=1">\\.pcap'
    page = show(save_capture(host.scratch / name, [send(1, MARKUP)], private_data=MARKUP))
    assert page.text("h1") == name and page.browser.title.startswith(name)
    assert page.bytes_of(".layer-payload") == MARKUP
    assert MARKUP.decode() in "".join(page.texts(".line .text"))
    assert page.texts("img") == []
    page = show(save_capture(host.scratch / "other.pcap", [send(1, MARKUP)]), host.scratch / name)
    page.press(Keys.END)
    assert f"of {name}" in page.text(".about") and page.texts("img") == []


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
    steps = page.steps()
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
