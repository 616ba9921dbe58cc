"""What a student or a tester reads from the page must be true, and must be in sight."""

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from course.lessons import COURSE
from course.site import Site
from decode.craft import CLIENT, SERVER, Talk, pcap, recorded, send, trace_rping, write
from decode.page import IS_IN_SIGHT, Page
from harness.browser import open_page, resize, wait_for
from support.roce import ip_packets
from support.stage import SOURCE


@pytest.fixture(scope="module")
def course(build, tmp_path_factory):
    site = Site(build, tmp_path_factory.mktemp("course"))
    for lesson in ("4-placement.md", "solutions/4-placement.md"):
        site.add_lesson(COURSE / lesson)
    site.add_sources()
    return site.directory


@pytest.fixture
def overrun(course, browser):
    open_page(browser, course / "solutions/4-placement-overrun.html")
    return Page(browser)


def sample(protocol):
    return (SOURCE / f"tests/trace/samples/version-1-{protocol}.pcapng").read_bytes()


def field(page, name):
    """Returns its value and its explanation."""
    at = page.texts(".field b").index(name)
    return page.texts(".field code")[at], page.texts(".field p")[at]


def fragment_becomes(page, fragment):
    wait_for(page.browser, f"location.hash === '{fragment}'")


def test_a_set_up_frame_has_no_verdict_on_a_crc(show):
    page = show(recorded("siw-rping-crc"))
    for title in ("MPA Request", "MPA Reply"):
        whereabouts, summary = page.texts(".about p")
        assert page.text("#inspector h2") == title and "CRC" not in whereabouts and "CRC on" in summary
        page.press(Keys.DOWN)
    assert page.texts(".about p")[0].endswith("CRC ok")


def test_a_flushed_receive_is_no_step_of_the_write_that_failed(overrun):
    overrun.choose("write")
    assert overrun.steps() == ["Post", "Write", "Write", "Write", "Completion", "Terminate"]
    overrun.choose("post-recv", 1)
    assert overrun.walk() == [
        "Post receive request 0x3: room for 0 bytes", "Completion request 0x3: wr_flush_err"]


@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_a_read_leads_through_its_response_and_a_receive_to_its_completion(show, protocol):
    page = show(sample(protocol))
    page.choose("post-send", 2)
    assert [" ".join(row.split()[:2]) for row in page.walk()] == [
        "Post request", "Read Request", "Read Response", "Completion request"]
    page.choose("post-recv")
    posted, message, completion = page.walk()
    assert message.startswith("Send")
    assert completion.startswith(f"Completion request {posted.split()[3]} recv")
    page.press("[", "[")
    assert page.text("#inspector h2") == "Post receive"


def test_a_capture_has_the_steps_of_a_read_too(show):
    page = show(recorded("siw-read"))
    page.choose("read-request")
    assert page.steps() == ["Read Request", *["Read Response"] * 3]


def test_the_chosen_row_is_chosen_again_once_it_is_visible(show):
    page = show(recorded("siw-bad-rkey"))
    page.press(Keys.DOWN)
    reply = page.chosen_frame()
    page.press("/", "termi")
    assert page.chosen_frame() != reply
    page.press("xx", *[Keys.BACKSPACE] * 7)
    assert page.chosen_frame() == reply
    page.click("#faults")
    assert page.chosen_frame() != reply
    page.click("#faults")
    assert page.chosen_frame() == reply


def test_the_address_names_any_row_and_follows_the_choice(show):
    page = show(sample("iwarp"), fragment="#frame=1")
    assert (page.chosen_frame(), page.text("#inspector h2"), page.text("#notice")) == (1, "Start", "")
    page.press(Keys.END)
    last = page.chosen_frame()
    fragment_becomes(page, f"#frame={last}")

    page = show(sample("iwarp"), fragment="#frame=9999")
    assert "no message or event in frame 9999" in page.text("#notice") and page.is_in_sight("#notice")
    assert page.chosen_frame() == last
    page.press(Keys.UP)
    assert page.text("#notice") == ""
    assert "is not a number" in show(sample("iwarp"), fragment="#frame=<b>").text("#notice")

    two_in_a_frame = Talk().connect().send(CLIENT, send(b"one"), send(b"two")).capture()
    page = show(two_in_a_frame)
    page.press(Keys.END)
    fragment_becomes(page, "#frame=5.2")
    assert show(two_in_a_frame, fragment="#frame=5.2").bytes_of(".layer-payload") == b"two"


def test_the_filter_finds_severities_and_sources(show):
    page = show(Talk().connect().send(CLIENT, send(), send(msn=7), send(crc_is_right=False)).capture())
    for words, rules in (("error", ["bad-msn", "bad-crc"]), ("5044", ["bad-crc"]), ("rfc 5041", ["bad-msn"])):
        page.press(Keys.ESCAPE, "/", words)
        assert page.texts(".badge") == [f"error: {rule}" for rule in rules]
        assert len(page.texts(".row")) == len(rules)


@pytest.mark.parametrize("size", [(390, 844), (1024, 768), (1440, 860)], ids=str)
def test_a_lit_field_and_its_bytes_are_both_in_sight(show, browser, size):
    resize(browser, *size)
    page = show(Talk(markers=True).connect().send(CLIENT, write(bytes(3000))).capture(), fragment="#frame=5")
    crc = browser.find_elements("css selector", ".line:last-child .byte[class*=layer]")[-1]
    browser.execute_script("arguments[0].scrollIntoView({block: 'nearest'})", crc)
    ActionChains(browser, duration=0).move_to_element(crc).perform()
    assert page.text(".field.lit b") == "CRC"
    assert page.is_in_sight(".field.lit") and page.is_in_sight(".byte.lit")
    ActionChains(browser, duration=0).move_to_element(browser.find_element("id", "totals")).perform()

    page = show(recorded("rxe-rping-ipv4"))
    assert browser.execute_script(f"""
        const isInSight = {IS_IN_SIGHT};
        const hidden = [];
        for (const key of ['ArrowRight', 'ArrowLeft']) {{
            for (const _ of document.querySelectorAll('.field')) {{
                document.dispatchEvent(new KeyboardEvent('keydown', {{key}}));
                if (!isInSight('.field.lit') || !isInSight('.byte.lit'))
                    hidden.push(document.querySelector('.field.lit b').textContent);
            }}
        }}
        return hidden""") == []


def test_every_page_is_readable_on_a_phone(show, course, browser):
    resize(browser, 390, 844)
    page = show(sample("roce"))
    page.choose("send")
    assert page.width_of(".on-wire") >= 250 and page.is_in_sight("[aria-selected=true] .arrow")
    assert page.width_of(".field p") >= 250 and not page.overflows()
    assert "Post request" in " ".join(each.text for each in browser.find_elements("css selector", ".remark"))
    page.click("#toggle")
    assert page.is_in_sight("#plot svg") and not page.overflows()
    others = [path for path in course.rglob("*.html") if "DecompressionStream" not in path.read_text()]
    assert len(others) >= 6
    for path in others:
        browser.get(path.as_uri())
        assert not page.overflows(), path


def test_roce_without_a_set_up_says_so_and_every_byte_has_a_field(show):
    packets = ip_packets(recorded("rxe-rping-ipv4"))
    page = show(pcap(packets[3:]))
    assert page.texts(".end b") == ["A", "B"] and "No set-up was seen" in page.text("#ends .wire")
    assert "the ends are called A and B" in page.text("p.finding.note")
    page.choose("ack")
    assert [field(page, name)[0] for name in ("MigReq", "Header version", "Syndrome: credits")] == [
        "0", "0", "31 (no count)"]
    page = show(pcap(packets))
    assert "set-up" not in page.text("#ends .wire") and not page.texts(".badge")
    page.browser.execute_script("document.querySelector('button.fold')?.click()")
    assert page.bytes_of("[class*=layer]") == packets[0][28:]
    assert field(page, "Remote GID")[0] == field(page, "Destination address")[0] == "192.0.2.11"


@pytest.mark.parametrize("name, refusal", [("siw-bad-rkey", "Terminate"), ("rxe-bad-rkey", "NAK")])
def test_only_findings_shows_the_message_at_fault(show, name, refusal):
    page = show(recorded(name))
    page.click("#faults")
    assert [title.split()[0] for title in page.texts(".row.warning .label b")] == ["Write", refusal]
    assert f"the {refusal} in frame" in page.text("p.finding") and page.steps()[-1] == refusal


def test_the_segment_at_fault_is_marked_and_notes_show_on_their_rows(overrun, show):
    overrun.click("#faults")
    cause, terminate = overrun.texts(".row .label")
    assert "Write" in cause and "at 0x30d70" in cause and "Terminate" in terminate
    segments = Talk().connect().send(SERVER, send()).send(CLIENT, send()).send(CLIENT, send()).segments
    page = show(pcap(each.packet() for each in [*segments[:4], segments[-1]]))
    assert page.texts(".row.note .badge") == ["note: gap"] and page.is_in_sight(".badge")


def test_a_flag_is_explained_by_its_value(show):
    page = show(Talk().setup(CLIENT).setup(SERVER, flags=0x80).capture())
    value, explanation = field(page, "Markers (M)")
    assert value == "0" and "wants no markers" in explanation
    page.press(Keys.DOWN)
    value, explanation = field(page, "Markers (M)")
    assert value == "1" and "wants markers" in explanation


@pytest.mark.parametrize("link", ["Explore placement.pcapng", "placement.c", "ddp_rdmap/sender.cpp"])
def test_a_lessons_trace_and_sources_lead_back_to_it_and_to_its_helpers(course, browser, link):
    def follow(words):
        before = browser.current_url
        browser.find_element("link text", words).click()
        wait_for(browser, f"location.href !== '{before}' && document.readyState === 'complete'")
        return Page(browser).text("h1")

    browser.get((course / "4-placement.html").as_uri())
    follow(link)
    assert follow("4. Tagged and untagged placement") == "4. Tagged and untagged placement"
    follow(link)
    assert follow("lesson.h") == "examples/course/lesson.h"


def test_two_traces_of_rping_fill_both_programs_lifelines(host, port, show):
    page = show(*trace_rping(host, host, port))
    assert page.text("h1") == "1.pcap + 2.pcap" and page.texts(".end em") == ["1.pcap", "2.pcap"]
    for op, each_side in {"post-send": (6, 12), "post-recv": (7, 7), "start": (1, 1)}.items():
        page.click(f"#operations [data-op={op}]")
        assert (len(page.texts(".at-first")), len(page.texts(".at-second"))) == each_side
        page.press(Keys.ESCAPE)
    page.choose("send")
    assert sorted(page.steps()) == ["Completion", "Completion at the peer", "Post", "Send"]
    sent = page.chosen_frame()
    fragment_becomes(page, f"#frame={sent}")
    received = page.text(".about > p:last-child").split()[2]
    open_page(page.browser, host.scratch / "page.html", f"#frame=2:{received}")
    assert page.chosen_frame() == sent
