"""Finding FPDUs in TCP streams that are cut anywhere, out of order, incomplete or joined late."""

import random
from dataclasses import replace

import pytest

from decode.craft import CLIENT, SERVER, Talk, Tcp, decode, findings, pcap, rules, run, send, write
from interop.wire import MARKERS, REJECTED

FRAMINGS = pytest.mark.parametrize(
    "crc, markers", [(True, False), (False, False), (True, True), (False, True)])
SEEDS = range(12)


def chatter(seed, crc, markers, mss=None):
    chance = random.Random(seed)
    talk = Talk(crc, markers).connect(data=b"private", mss=mss or 1000)
    for turn in range(16):
        sizes = [chance.choice([0, 1, 18, 100, 490, 1500]) for _ in range(chance.randint(1, 3))]
        payloads = [chance.choice([bytes(size), chance.randbytes(size)]) for size in sizes]
        segments = [
            chance.choice([send(data), write(data, offset=chance.getrandbits(48))]) for data in payloads]
        talk.send(turn % 2, *segments, mss=mss or chance.choice([536, 1448, 9000]))
    return talk


def decode_together(host, streams, **how):
    """Gives each list of segments a port of its own, and returns the lines of each."""
    frames = [segment.packet(port=1000 + index) for index, stream in enumerate(streams) for segment in stream]
    lines = decode(host, pcap(frames, **how))
    assert not findings(lines)
    return [
        [line for line in lines if f"192.0.2.1:{1000 + index}" in (line["src"], line["dst"])]
        for index in range(len(streams))]


def seen(lines, sender):
    return [
        (line["length"], line.get("msn") or int(line["tagged_offset"], 16)) for line in lines
        if "opcode" in line and line["src"].endswith(":5445") == (sender == SERVER)]


def sent(talk, sender, keep=lambda start, end: True):
    return [
        (len(segment.payload), segment.msn or segment.offset)
        for by, start, end, segment in talk.fpdus if by == sender and keep(start, end)]


def assert_complete(talk, lines):
    assert [line["op"] for line in lines[:2]] == ["mpa-request", "mpa-reply"]
    assert [seen(lines, sender) for sender in (CLIENT, SERVER)] == [sent(talk, CLIENT), sent(talk, SERVER)]
    assert {line["crc"] for line in lines[2:]} == {"ok" if talk.crc else "off"}


@FRAMINGS
def test_a_stream_may_be_cut_anywhere(host, crc, markers):
    talks = [chatter(mss, crc, markers, mss) for mss in (1, 3, 7, 511, 512)]
    for talk, lines in zip(talks, decode_together(host, [talk.segments for talk in talks])):
        assert_complete(talk, lines)


@FRAMINGS
def test_reordered_repeated_and_overlapping_segments_give_each_message_once(host, crc, markers):
    talks, streams = [chatter(seed, crc, markers, mss=200) for seed in SEEDS], []
    for seed, talk in zip(SEEDS, talks):
        chance = random.Random(seed)
        stream, flight = talk.segments[:2], []
        for segment, following in zip(talk.segments[2:], [*talk.segments[3:], None]):
            flight.append(segment)
            if following and following.sender == segment.sender:
                if chance.random() < 0.3:
                    overlap = segment.payload[50:] + following.payload[:50]
                    flight.append(replace(segment, offset=segment.offset + 50, payload=overlap))
                continue
            stream += chance.sample(flight, len(flight)) + chance.choices(stream[2:] or flight, k=2)
            flight = []
        streams.append(stream)
    for talk, lines in zip(talks, decode_together(host, streams)):
        assert_complete(talk, lines)
        assert not rules(lines, "note")


def test_an_ack_that_is_captured_before_its_data_is_no_gap(host):
    talk = Talk().connect().send(CLIENT, send()).send(SERVER, send())
    talk.segments[-2:] = talk.segments[:-3:-1]
    lines = decode(host, talk.capture(), "-v")
    assert [(line["side"], line["findings"]) for line in lines[2:]] == [("server", []), ("client", [])]


@FRAMINGS
def test_after_a_gap_every_whole_fpdu_is_found(host, crc, markers):
    talks = [chatter(seed, crc, markers) for seed in SEEDS]
    losses = [random.Random(seed).choice(talk.segments[4:-12]) for seed, talk in zip(SEEDS, talks)]
    streams = [[each for each in talk.segments if each is not lost] for talk, lost in zip(talks, losses)]
    for talk, lost, lines in zip(talks, losses, decode_together(host, streams)):
        def is_whole(start, end):
            return end <= lost.offset or start >= lost.offset + len(lost.payload)
        whole = [line for line in lines if "captured" not in line]
        assert seen(whole, lost.sender) == sent(talk, lost.sender, is_whole)
        assert seen(lines, 1 - lost.sender) == sent(talk, 1 - lost.sender)
        gap, = (note for note in findings(lines, "note") if note["rule"] == "gap")
        assert f"lacks {len(lost.payload)} byte" in gap["text"]


@FRAMINGS
def test_a_capture_that_starts_mid_connection_is_picked_up(host, crc, markers):
    talks = [chatter(seed, crc, markers) for seed in SEEDS]
    streams = [talk.segments[4 + seed:] for seed, talk in zip(SEEDS, talks)]
    for talk, stream, lines in zip(talks, streams, decode_together(host, streams)):
        assert "mid-connection" in rules(lines[:1], "note") and lines[0]["side"] == "A"
        assert {line["crc"] for line in lines} == {"ok" if crc else "off"}
        for sender in (CLIENT, SERVER):
            first = next(segment.offset for segment in stream if segment.sender == sender)
            assert seen(lines, sender) == sent(talk, sender, lambda start, end: start >= first)


@FRAMINGS
def test_one_direction_alone_is_decoded(host, crc, markers):
    talk = chatter(0, crc, markers)
    streams = [[each for each in talk.segments if each.sender == sender] for sender in (CLIENT, SERVER)]
    for sender, lines in enumerate(decode_together(host, streams)):
        assert seen(lines, sender) == sent(talk, sender)


@FRAMINGS
def test_a_snap_length_leaves_the_headers(host, crc, markers):
    talk = Talk(crc, markers).connect(data=bytes(200))
    for size in (0, 1000, 5000, 10, 300):
        talk.send(CLIENT, send(bytes(size)), mss=1448).send(SERVER, write(bytes(size)), mss=1448)
    lines, = decode_together(host, [talk.segments], snap=96)
    assert [seen(lines, sender) for sender in (CLIENT, SERVER)] == [sent(talk, CLIENT), sent(talk, SERVER)]
    assert [line["length"] for line in lines[:2]] == [200, 200]
    assert not rules(lines, "note")
    for line in lines[2:]:
        assert line["crc"] == ("off" if not crc else "unchecked" if line["length"] > 10 else "ok")


def test_fpdus_that_a_damaged_length_takes_in_are_found(host):
    talk = Talk().connect()
    for size in range(9):
        talk.send(CLIENT, send(bytes(90 + size)))
    talk.segments[5].payload = b"\1" + talk.segments[5].payload[1:]
    lines = decode(host, talk.capture(), "-v")
    assert [line["msn"] for line in lines[2:]] == list(range(1, 10))
    assert rules(lines, "error", "warning", "note") == ["bad-crc"]


def test_other_protocols_are_left_alone(host):
    chance = random.Random(0)
    fills = [chance.randbytes, bytes, lambda size: bytes(chance.choices(b"\0\0\0\1\x40\x41\xc1", k=size))]
    frames = [
        Tcp(CLIENT, 1448 * index, fill(1448)).packet(port=port)
        for port, fill in enumerate(fills[:2]) for index in range(3000)]
    from_its_start = Talk().raw(CLIENT, fills[2](100_000), mss=1448).send(SERVER, send())
    frames += [segment.packet() for segment in from_its_start.segments]
    assert run(host, pcap(frames)).stdout.startswith("No iWARP or RoCEv2 message")


def test_mpa_may_begin_after_other_talk_and_ends_with_a_reject(host):
    talk = Talk().raw(CLIENT, b"login\n").raw(SERVER, b"MP").raw(SERVER, b"ok\n")
    talk.connect().send(CLIENT, send())
    rejected = Talk().setup(CLIENT).setup(SERVER, flags=REJECTED).raw(CLIENT, b"plain text again" * 9)
    late, ended = decode_together(host, [talk.segments, rejected.segments])
    assert_complete(talk, late)
    assert [line["op"] for line in ended] == ["mpa-request", "mpa-reply"]


def test_ports_that_are_used_again_make_a_new_connection(host):
    segments = Talk().connect().send(CLIENT, send()).segments
    lines = decode(host, pcap(each.packet(first=(first, first)) for first in (9000, 5) for each in segments))
    assert [(line["connection"], line["findings"]) for line in lines] == [(1, [])] * 3 + [(2, [])] * 3


def test_a_wrong_tcp_checksum_and_a_retransmission_are_noted_once(host):
    segments = Talk().connect().send(CLIENT, send()).segments
    frames = [segment.packet() for segment in segments]
    frames += [frames[-1][:36] + b"\x12\x34" + frames[-1][38:]] * 2
    decoder = run(host, pcap(frames), "--json")
    assert len(decoder.stdout.splitlines()) == 3
    assert [line.partition(";")[0] for line in decoder.stderr.splitlines()] == [
        "weft: frame 6: note: on connection 1, the client sent 32 bytes again",
        "weft: frame 6: note: on connection 1, the client sent a wrong TCP checksum"]


@pytest.mark.parametrize("junk", [1, 2, 3])
def test_markers_that_a_late_reply_asks_for_never_split_a_length(host, junk):
    """The client is out of step by then, and its next bytes lie just before a marker's place."""
    talk = Talk().setup(CLIENT).raw(CLIENT, b"?" * junk).send(CLIENT, send(bytes(484)))
    talk.setup(SERVER, flags=MARKERS).raw(CLIENT, b"\0\x0e\0\0\0\xff" + bytes(100))
    lines = decode(host, talk.capture(), "-v")
    assert [line["op"] for line in lines] == ["mpa-request", "send", "mpa-reply", "finding"]
    assert "ends with 106 bytes" in lines[-1]["findings"][0]["text"]
