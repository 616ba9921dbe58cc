"""Several files in one timeline: each message once, causes before effects, and what was lost."""

import os
import random
import re
import struct
from collections import Counter
from dataclasses import replace

import pytest

from decode.craft import (
    CLIENT, SERVER, Recording, Talk, decode, findings, pcap, recorded, roce, rules, save, send,
    trace_rping, write)
from support.capture import capture
from support.roce import on_roce
from support.stage import SOURCE

SEND_ONLY, ACKNOWLEDGE, UD_SEND = 4, 17, 0x64
US = 1000


def messages(lines):
    return [line for line in lines if line["type"] == "message"]


def losses(lines):
    return [line for line in lines if "lost" in rules([line])]


def assert_sends_run_from_post_to_peer(lines, count):
    place = {(line["file"], line["frame"]): at for at, line in enumerate(lines) if line["type"] != "finding"}
    arrivals = [line for line in lines if line["op"] == "completion" and line["details"]["op"] == "recv" and
                line["details"]["status"] == "success"]
    assert len(arrivals) == count
    for arrival in arrivals:
        message = lines[place[arrival["packet_file"], arrival["packet"]]]
        post = lines[place[message["post_file"], message["post"]]]
        assert (post["op"], message["op"]) == ("post-send", "send")
        assert post["file"] == message["file"] != arrival["file"]
        assert post["side"] == message["side"] != arrival["side"]
        order = [place[each["file"], each["frame"]] for each in (post, message, arrival)]
        assert order == sorted(order) and post["time"] <= message["time"] <= arrival["time"]


def test_two_traces_of_rping_are_joined_whatever_their_clocks(either, port):
    client, server = trace_rping(either, either, port)
    sent = [[line["frame"] for line in messages(decode(either, trace)) if line["side"] == side]
            for trace, side in ((client, "client"), (server, "server"))]
    for offset in (0, 3600, -0.5, -1.7e9):
        either.spawn("editcap", "-t", f"{offset:f}", "server.pcapng", "moved.pcapng").wait()
        lines = decode(either, [client, (either.scratch / "moved.pcapng").read_bytes()], "-v")
        assert [[line["frame"] for line in messages(lines) if line["file"] == at] for at in (1, 2)] == sent
        assert {line["connection"] for line in messages(lines)} == {1} and not findings(lines)
        assert_sends_run_from_post_to_peer(lines, 12)
        notes = [each["text"] for each in findings(lines, "note") if each["rule"] == "clock-offset"]
        assert len(notes) == (offset != 0)
        for amount, way in re.findall(r"file 2 is (\S+) s (\w+)", "".join(notes)):
            assert float(amount) * (1 if way == "ahead" else -1) == pytest.approx(offset, abs=0.1)


@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_traces_are_joined_with_a_capture_of_the_link(network, port, protocol):
    hosts = [on_roce(host) if protocol == "roce" else host for host in (network.a, network.b)]
    with capture(network.a, f"tcp port {port} or udp port 4791") as path:
        client, server = trace_rping(*hosts, port)
    on_link = messages(decode(network.a, path.read_bytes()))
    for files in ([client, path.read_bytes()], [path.read_bytes(), server, client]):
        lines = decode(network.a, files)
        assert Counter((line["op"], line["side"], line["size"]) for line in messages(lines)) == Counter(
            (line["op"], line["side"], line["size"]) for line in on_link)
        assert {len(line["copies"]) for line in lines if line["op"] == "send"} == {len(files) - 1}
        assert {line["connection"] for line in messages(lines)} == {1} and not findings(lines)
    assert_sends_run_from_post_to_peer(lines, 12)


def test_a_packet_that_the_network_dropped_is_lost_and_its_repeat_is_not(network, port):
    network.a.as_root("nft", """table inet dropping { chain in { type filter hook input priority 0;
        udp dport 4791 @th,64,8 4 numgen inc mod 1000 == 2 drop; }; }""")
    traces = trace_rping(on_roce(network.a), on_roce(network.b), port)
    lines = decode(network.a, traces)
    [lost] = losses(lines)
    assert (lost["op"], lost["side"], lost["copies"]) == ("send", "client", [])
    assert "the server never got this from the client" in lost["findings"][-1]["text"]
    assert_sends_run_from_post_to_peer(lines, 12)
    assert decode(network.a, traces, "--summary")[0]["retransmissions"] >= 1


def connected_by_hand(clocks=(lambda time: time,) * 2):
    """Each of the two traces takes its own end for A."""
    ends = [Recording(clock) for clock in clocks]
    for end, (own, peer) in zip(ends, ((1, 2), (2, 1))):
        end.event(own, f"connect qp={16 + own} local=192.0.2.{own}:4791 remote=192.0.2.{peer}:4791 "
                       f"remote_qp={16 + peer}")
    return ends


@pytest.mark.parametrize("seed", [*range(8), 19, 61])
def test_any_loss_offset_and_drift(host, seed):
    chance = random.Random(seed)
    offset, drift = chance.uniform(-1, 1) * 10 ** chance.randrange(3, 17), chance.uniform(-2e-4, 2e-4)
    ends = connected_by_hand([lambda time: time, lambda time: offset + time * (1 + drift)])
    now, psns, sent = 10, [0, 0], []
    # Each end has the last word once, because a repeat after a trace's end is not counted as lost.
    turns = [(chance.randrange(2), chance.choice([0, 0, 0, 0, 1, 2])) for _ in range(298)]
    for sender, drops in [*turns, (CLIENT, 0), (SERVER, 0)]:
        packet = roce(sender, SEND_ONLY, psns[sender], chance.randbytes(chance.randrange(9)))
        psns[sender] += 1
        now += chance.choice([US, 50 * US, 10**9])
        post = ends[sender].event(now, f"post-send qp={17 + sender} op=send")
        for is_lost in [True] * drops + [False]:
            now += 4000 * US
            sent.append((sender + 1, ends[sender].sent(now, packet, post), is_lost))
        now += chance.randrange(5 * US, 90 * US)
        cause = ends[1 - sender].received(now, packet)
        ends[1 - sender].event(now + US, f"completion qp={18 - sender} op=recv status=success", cause)
        now += US
    lines = decode(host, [end.file() for end in ends])
    assert_sends_run_from_post_to_peer(lines, 300)
    in_files = sorted(messages(lines), key=lambda line: line["file"])
    assert [(line["file"], line["frame"]) for line in in_files] == [each[:2] for each in sorted(sent)]
    # Which of a packet's transmissions arrived is known only as well as the clocks are.
    assert Counter((line["file"], line["psn"]) for line in losses(lines)) == Counter(
        (line["file"], line["psn"]) for line, each in zip(in_files, sorted(sent)) if each[2])
    times = [line["time"] for line in lines]
    assert times == sorted(times)


def test_a_clock_is_aligned_through_another_file(host):
    """Four processes pass a message along, and each meets only its neighbours."""
    ends = [Recording(lambda time, offset=offset: time + offset * 10**9) for offset in (0, -70, 9000, 5)]
    for hop in range(3):
        packet = roce(CLIENT, SEND_ONLY, 0, hosts=(f"192.0.2.{hop}", f"192.0.2.{hop + 1}"))
        answer = roce(SERVER, ACKNOWLEDGE, 0, bytes(4), hosts=(f"192.0.2.{hop}", f"192.0.2.{hop + 1}"))
        now = hop * 100 * US
        ends[hop].sent(now, packet)
        ends[hop + 1].received(now + 10 * US, packet)
        ends[hop + 1].sent(now + 20 * US, answer)
        ends[hop].received(now + 30 * US, answer)
    lines = decode(host, [ends[at].file() for at in (3, 0, 2, 1)])
    assert [(line["connection"], round(line["time"] * 1e6)) for line in lines] == [
        (1, 0), (1, 20), (2, 100), (2, 120), (3, 200), (3, 220)]


def test_ends_keep_their_names_and_a_link_that_carries_nothing_loses_all(host):
    ends = connected_by_hand()
    ends[SERVER].sent(10 * US, roce(SERVER, SEND_ONLY, 0))
    ends[SERVER].sent(20 * US, roce(SERVER, ACKNOWLEDGE, 5, struct.pack(">I", 0x62 << 24)))
    ends[SERVER].sent(30 * US, roce(SERVER, ACKNOWLEDGE, 6, bytes(4)))
    ends[SERVER].sent(40 * US, roce(SERVER, SEND_ONLY, 0))
    lines = decode(host, [end.file() for end in ends])
    assert [line["side"] for line in lines] == ["A", *"BBBBB"]
    assert [(each["text"], each.get("at_fault")) for each in findings(lines)] == [
        ("A never got this from B: its trace ends without it", None),
        ("B refused what A sent with PSN 5", "dst"),
        ("A never got this from B: its trace ends without it", None)]
    assert rules(lines[-2:], "note") == ["after-exit", "retransmission", "after-exit"]


def iwarp_ends(talk, arrive=None, change=lambda packet: packet):
    """Only the first `arrive` frames reach the other end."""
    ends = [Recording(), Recording()]
    for at, segment in enumerate(talk.segments[2:]):
        ends[segment.sender].sent(at * 10 * US, segment.packet())
        if arrive is None or at < arrive:
            ends[1 - segment.sender].received((at * 10 + 5) * US, change(segment.packet()))
    return ends


def equal_writes(count, payload=b"hello"):
    talk = Talk(crc=count < 100).connect()
    for _ in range(count):
        talk.send(CLIENT, write(payload))
    return talk


def test_equal_writes_are_matched_in_order_unless_the_trace_stopped_first(host):
    ends = iwarp_ends(equal_writes(5), arrive=5)
    lines = decode(host, [end.file() for end in ends])
    assert [[copy["frame"] for copy in line["copies"]] for line in lines] == [[1], [2], [3], [4], [5], [], []]
    assert [line["frame"] for line in losses(lines)] == [6, 7]

    assert not losses(decode(host, [ends[CLIENT].file(), ends[SERVER].file()[:-3]]))
    ends[SERVER].event(60 * US, "stop reason=size-limit")
    assert not losses(decode(host, [end.file() for end in ends]))


def test_the_copy_that_shows_most_is_kept(host):
    talk = equal_writes(1, b"x" * 300)
    client, server = iwarp_ends(talk)
    line = decode(host, [client.file(snap=100), server.file()])[-1]
    assert (line["file"], line["crc"], "captured" in line) == (1, "ok", False)
    client, server = iwarp_ends(talk, change=lambda packet: packet.replace(b"x" * 300, b"x" * 299 + b"y"))
    lines = decode(host, [client.file(), server.file()])
    assert (len(lines), lines[-1]["crc"], rules(lines)) == (3, "bad", ["bad-crc"])


def test_what_a_capture_missed_is_not_lost_and_its_roles_come_from_the_trace(host):
    talk = Talk().connect().send(CLIENT, send()).send(SERVER, send())
    talk.send(CLIENT, send()).send(CLIENT, send())
    client, _ = iwarp_ends(talk)
    lines = decode(host, [pcap(talk.segments[at].packet() for at in (5, 7)), client.file()])
    assert [(line["connection"], line["side"], len(line["copies"])) for line in lines[2:]] == [
        (1, "client", 0), (1, "server", 1), (1, "client", 0), (1, "client", 1)]
    assert not findings(lines)


def test_a_datagram_for_an_untraced_process_is_not_lost(host):
    def datagram(sender, source, destination, psn):
        return roce(sender, UD_SEND, psn, struct.pack(">II", 7, source), qp=destination)

    client, server = Recording(), Recording()
    for at, packet in enumerate([datagram(CLIENT, 17, 18, 0), datagram(SERVER, 18, 17, 0)]):
        (client, server)[at].sent(at * 20 * US, packet)
        (server, client)[at].received((at * 20 + 9) * US, packet)
    server.sent(50 * US, datagram(SERVER, 18, 99, 1))
    server.sent(60 * US, datagram(SERVER, 18, 17, 2))
    assert [line["psn"] for line in losses(decode(host, [client.file(), server.file()]))] == [2]


def test_a_receiver_that_lags_by_more_than_the_window(host):
    """60 MB are sent before the first is read, so messages are shown before their fate is known."""
    client, server = Recording(), Recording()
    segments = equal_writes(1000, bytes(60_000)).segments[2:]
    for at, segment in enumerate(segments):
        sender, receiver = (client, server) if segment.sender == CLIENT else (server, client)
        sender.sent(at * US, segment.packet())
        if at < 102:
            receiver.received(at * US + (500 if at < 2 else 10**9), segment.packet())
    lines = decode(host, [client.file(), server.file()], "-v")
    assert [line["frame"] for line in messages(lines)] == list(range(1, 1003))
    lost = [line["findings"][0].get("about", line["frame"]) for line in losses(lines)]
    assert sorted(lost) == list(range(103, 1003))
    assert {line["type"] for line in losses(lines)} == {"message", "finding"}


def test_unrelated_files_and_traces_of_version_1_lose_nothing(host):
    files = [path.read_bytes() for path in sorted(SOURCE.glob("tests/trace/samples/version-1-*"))]
    files += [recorded("siw-rping"), pcap([])]
    lines = decode(host, files, "-v")
    assert rules(lines, "note", "warning", "error") == ["unrelated"] * 4
    for number, file in enumerate(files, 1):
        assert [(line["frame"], line["op"], line.get("post"), line.get("packet")) for line in lines
                if line["file"] == number and line["type"] != "finding"] == [
            (line["frame"], line["op"], line.get("post"), line.get("packet")) for line in decode(host, file)]


def test_the_text_names_files_and_frames(host):
    client, server = iwarp_ends(equal_writes(1))
    save(host, "a\x1b.pcap", client.file())
    save(host, "b.pcap", server.file())
    lines = host.command("decode", "a\x1b.pcap", "b.pcap").stdout.splitlines()
    assert lines[:2] == ["File 1: a\\x1b.pcap", "File 2: b.pcap"]
    assert lines[-2:] == [
        "   1:3   0.000020  #1 client -> server  Write: 5 bytes to STag 0x1234 at 0x1000, CRC ok [also 2:3]",
        "3 messages on 1 connection in 6 frames; 0 errors, 0 warnings"]


def test_files_that_cannot_be_joined_are_named(host):
    save(host, "good", recorded("siw-rping"))
    save(host, "bad", b"no capture")
    save(host, "twin", recorded("siw-rping"))
    os.mkfifo(host.scratch / "pipe")
    for other, words in {"twin": "'twin' is a copy of 'good'",
                         "bad": "cannot decode 'bad': it is not a pcap", "absent": "cannot open 'absent'",
                         "./good": "'good' and './good' are the same file", ".": "Is a directory",
                         "pipe": "cannot join 'pipe'", "-": "cannot join standard input"}.items():
        refused = host.command("decode", "--html", "page.html", "good", other, status=2)
        assert words in refused.stderr and not (host.scratch / "page.html").exists()
    assert "the capture itself" in host.command("decode", "--html", "bad", "good", "bad", status=2).stderr
    assert "would overwrite a capture" in host.command("decode", "--html", "twin", "good", status=2).stderr
    assert (host.scratch / "twin").read_bytes() == recorded("siw-rping")


@pytest.mark.parametrize("protocol, snap_lengths", [("iwarp", [82, 85, 128]), ("roce", [60, 96, 128, 1500])])
def test_a_snap_length_invents_no_message_and_no_loss(network, port, protocol, snap_lengths):
    host = on_roce(network.a) if protocol == "roce" else network.a
    host = replace(host, interface="lo", address="127.0.0.1")
    with capture(host, f"tcp port {port} or udp") as path:
        traces = trace_rping(host, host, port)
    expected = [line["op"] for line in messages(decode(host, list(traces)))]
    for length in snap_lengths:
        host.as_root("editcap", "-s", length, path, host.scratch / "cut.pcap")
        lines = decode(host, [(host.scratch / "cut.pcap").read_bytes(), *traces])
        assert sorted(line["op"] for line in messages(lines)) == sorted(expected), length
        assert not losses(lines) and {line["connection"] for line in messages(lines)} == {1}


def test_the_page_of_a_private_trace_is_private(host):
    save(host, "trace", recorded("siw-rping"))
    (host.scratch / "trace").chmod(0o604)
    host.command("decode", "--html", "page.html", "trace")
    assert (host.scratch / "page.html").stat().st_mode & 0o070 == 0
