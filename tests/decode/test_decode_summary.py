"""`--summary`: what each connection carried, and how long its requests took."""

import random
import statistics
import struct

import pytest

from decode.craft import (
    CLIENT, SERVER, Recording, Talk, decode, pcap, recorded, roce, run, send, trace_rping, write)
from support.capture import dissect

SEND_FIRST, SEND_LAST, SEND_ONLY, READ, READ_RESPONSE_ONLY = 0, 2, 4, 12, 16


def traffic(line):
    return {name: (each["count"], each["bytes"]) for name, each in line["operations"].items()}


@pytest.mark.parametrize("name", ["siw-rping", "rxe-rping-ipv4"])
def test_a_capture_of_rping_has_its_operations_and_no_times(host, name):
    client, server = decode(host, recorded(name), "--summary")
    assert traffic(client) == {"send": (4, 64)}
    assert traffic(server) == {**traffic(client), "write": (2, 128), "read": (2, 128)}
    assert [(line["side"], line["retransmissions"], line["times"]) for line in (client, server)] == [
        ("client", 0, {}), ("server", 0, {})]


def test_a_message_in_several_pieces_is_one_operation(host):
    for name, operation in (("siw-write", "write"), ("siw-read", "read"), ("rxe-write", "write")):
        assert traffic(decode(host, recorded(name), "--summary")[0])[operation] == (1, 3501)


def test_two_traces_of_rping_time_every_request(either, port):
    client, server = decode(either, trace_rping(either, either, port), "--summary")
    assert traffic(server) == {"send": (6, 96), "write": (3, 192), "read": (3, 192)}
    assert [server["times"][name]["count"] for name in ("post_to_wire", "wire_to_peer_completion")] == [12, 6]
    assert len(client["times"]) == 4
    assert all(0 < each["median"] <= each["worst"] for each in client["times"].values())
    assert (client["retransmissions"] is None) == (client["protocol"] == "iwarp")


def timed_sends(delays):
    """Each delay is from post to wire, from there to the completion, and from there to the peer's."""
    client, server = Recording(), Recording()
    now = 0
    for psn, (to_wire, to_completion, to_peer) in enumerate(delays):
        packet = roce(CLIENT, SEND_ONLY, psn, b"data")
        post = client.event(now, "post-send qp=17 op=send")
        client.sent(now + to_wire, packet, post)
        client.event(now + to_wire + to_completion, f"completion qp=17 op=send status=success post={post}")
        cause = server.received(now + to_wire + to_peer, packet)
        server.event(now + to_wire + to_peer, "completion qp=18 op=recv status=success", cause)
        now += to_wire + to_completion + to_peer
    return [client.file(), server.file()]


@pytest.mark.parametrize("seed", range(5))
def test_the_median_and_the_worst_of_any_times(host, seed):
    chance = random.Random(seed)
    delays = [[int(10 ** chance.uniform(1, 8)) for _ in range(3)] for _ in range(chance.randrange(1, 400))]
    to_wire, to_completion, to_peer = zip(*delays)
    expected = {"post_to_wire": to_wire, "wire_to_completion": to_completion,
                "wire_to_peer_completion": to_peer, "post_to_completion": [sum(each[:2]) for each in delays]}
    times = decode(host, timed_sends(delays), "--summary")[0]["times"]
    assert times == {name: {"count": len(delays), "worst": max(values) / 1e9,
                            "median": pytest.approx(statistics.median_low(values) / 1e9, rel=0.005)}
                     for name, values in expected.items()}


def test_the_text_and_the_panel_show_the_same(host, show):
    files = timed_sends([(1500, 20_000, 7000), (2500, 40_000, 9000), (999_700, 3 * 10**9, 8000)])
    rows = [["send", "3", "12"], ["retransmissions", "0"], ["post to wire", "3", "2.50 us", "1.00 ms"],
            ["wire to completion", "3", "40.0 us", "3.00 s"],
            ["post to completion", "3", "42.5 us", "3.00 s"],
            ["wire to peer completion", "3", "8.00 us", "9.00 us"]]
    lines = run(host, files, "--summary").stdout.splitlines()
    assert lines[2] == "Connection 1: RoCEv2, A 192.0.2.1, B 192.0.2.2"
    assert [[cell.strip() for cell in line.split("  ") if cell] for line in lines[4:10]] == rows

    page = show(*files, options=["--summary"])
    assert page.is_in_sight("#plot") and page.is_in_sight("#cards table")
    assert list(filter(None, page.texts("#cards table:first-of-type td"))) == [
        cell.replace(" us", " µs") for row in rows for cell in row]
    page.click("#toggle")
    assert page.is_in_sight("[aria-selected=true]")


def test_the_plot_has_the_bytes_at_their_times(show):
    link = Recording()
    for time, sender, psn, size in ((0, CLIENT, 0, 1000), (100, CLIENT, 1, 1000), (200, CLIENT, 1, 1000),
                                    (10**9, CLIENT, 2, 500)):
        link.add(time, bytes(12) + b"\x08\0" + roce(sender, SEND_ONLY, psn, bytes(size)))
    page = show(link.file())
    page.press("s")
    assert page.texts("#plot rect") == [
        "2,000 bytes from 0 ms: 200 kB/s", "500 bytes from 1000 ms: 50.0 kB/s"]
    first, last = (bar.rect for bar in page.browser.find_elements("css selector", "#plot rect"))
    assert first["height"] == pytest.approx(4 * last["height"], abs=2) and last["x"] > first["x"] + 1000
    page.press("/", "frame:4")
    assert len(page.texts("#plot rect")) == 1


def test_tshark_counts_as_many_tcp_retransmissions(host):
    talk = Talk().connect()
    for _ in range(5):
        talk.send(CLIENT, write()).send(CLIENT, send())
    # One segment comes three times, and another is first seen when it is sent again.
    order = [*range(6), 5, 5, 6, 8, 9, 7, *range(10, 14)]
    client, server = decode(host, pcap(talk.segments[at].packet() for at in order), "--summary")
    repeats = dissect(host.scratch / "capture", "tcp.analysis.retransmission || tcp.analysis.out_of_order",
                      ["frame.number"])
    assert (client["retransmissions"], server["retransmissions"]) == (len(repeats), 0) == (3, 0)
    assert traffic(client) == {"send": (5, 25), "write": (5, 25)}


def test_a_roce_packet_counts_once_however_often_it_is_sent(host):
    first, last = roce(CLIENT, SEND_FIRST, 1, bytes(256)), roce(CLIENT, SEND_LAST, 2, bytes(4))
    read = roce(CLIENT, READ, 3, struct.pack(">QII", 0, 1, 8))
    response = roce(SERVER, READ_RESPONSE_ONLY, 3, bytes(4 + 8))
    packets = [roce(CLIENT, SEND_ONLY, 0), last, first, last, read, response, read, response]
    client, server = decode(host, pcap(packets), "--summary")
    assert traffic(client) == {"send": (2, 260), "read": (1, 8)} and traffic(server) == {}
    assert (client["retransmissions"], server["retransmissions"]) == (3, 1)
