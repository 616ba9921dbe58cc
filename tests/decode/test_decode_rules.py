"""For each rule, a capture that breaks it and nothing else."""

import re
import struct
from dataclasses import replace

import pytest

from decode.craft import (
    ACK, CLIENT, FIN, HOSTS, SERVER, Talk, decode, findings, ip, pcap, recorded, roce, rules, run, send,
    write)
from decode.oracle import assert_agreement, messages_of_tshark
from interop.wire import (
    ENHANCED, PEER_TO_PEER, READ_REQUEST, REQUEST_KEY, RTR_READ, RTR_WRITE, Op, Segment, Setup)
from support.roce import ip_packets
from support.stage import SOURCE

ONE_EACH = 0x1_0001  # IRD and ORD.


def up(*words, **how):
    return Talk(**how).connect(*words)


def read(size=8, source=0x2000):
    return Segment.of(Op.READ, READ_REQUEST.pack(0x77, 0x7000, size, 0x88, source))


def response(size=8, stag=0x77, offset=0x7000):
    return write(bytes(size), stag, offset, Op.RESPONSE)


def atomic(offset=0x1000, code=0):
    body = struct.pack(">IIIQQQQQ", code, 9, 0x55, offset, 1, 0, 3, 0)
    return replace(Segment.of(Op.ATOMIC, body), queue=1)


def atomic_response(identifier=9):
    return replace(Segment.of(11, struct.pack(">IQ", identifier, 41)), queue=3)


def terminate(code=0x1202):
    return Segment.of(Op.TERMINATE, struct.pack(">HH", code, 0))


def not_last(segment):
    return replace(segment, control=segment.control & ~0x40)


def with_byte(talk, at, value):
    payload = talk.segments[-1].payload
    talk.segments[-1].payload = payload[:at] + bytes([value]) + payload[at + 1:]
    return talk


P2P = ONE_EACH | PEER_TO_PEER
IWARP_FAULTS = [
    ("bad-setup", "server", "other than an MPA key", Talk().setup(CLIENT).raw(SERVER, b"HTTP/1.1 400 Bad")),
    ("bad-setup", "server", "same role", Talk().setup(CLIENT).raw(SERVER, bytes(Setup(REQUEST_KEY, 0, 1)))),
    ("bad-setup", "client", "512", Talk().setup(CLIENT, data=bytes(513))),
    ("bad-setup", "client", "S flag", Talk().raw(CLIENT, REQUEST_KEY + bytes([ENHANCED, 2, 0, 0]))),
    ("bad-revision", "client", "revision 3", Talk().raw(CLIENT, bytes(Setup(REQUEST_KEY, 0, 3)))),
    ("reserved-bits", "client", "0x01", Talk().setup(CLIENT, flags=1)),
    ("early-reply", "server", "before", Talk().setup(SERVER).setup(CLIENT)),
    ("early-fpdu", "client", "before", Talk().setup(CLIENT).send(CLIENT, send()).setup(SERVER)),
    ("responder-first", "server", "before", up().send(SERVER, send())),
    ("enhanced-mismatch", "server", "reply without", up(ONE_EACH, None)),
    ("enhanced-mismatch", "server", "request without", up(None, ONE_EACH)),
    ("bad-depths", "server", "ORD 2", up(ONE_EACH, 0x1_0002)),
    ("bad-depths", "server", "not to negotiate", up(0x1_3FFF, ONE_EACH)),
    ("bad-rtr", "client", "without asking", Talk().setup(CLIENT, ONE_EACH | RTR_READ)),
    ("bad-rtr", "server", "echo", up(P2P | RTR_READ, ONE_EACH)),
    ("bad-rtr", "server", "named no", up(P2P | RTR_READ, P2P)),
    ("bad-rtr", "client", "did not begin", up(P2P | RTR_READ, P2P | RTR_READ).send(CLIENT, write(b""))),
    ("bad-crc", "client", "is due", up().send(CLIENT, send(crc_is_right=False), send(), send())),
    ("bad-crc", "client", "damaged", with_byte(up().send(CLIENT, send(), send()), 3, 0x4F)),
    ("bad-marker", "client", "put 496 in the marker at byte 512, where 508",
     with_byte(up(crc=False, markers=True).send(CLIENT, send(bytes(600)), send()), 515, 0xF0)),
    ("bad-pad", "client", "zero", up().send(CLIENT, send(pad=7))),
    ("bad-header", "client", "shorter", up().send(CLIENT, Segment(0x80, 0, stub=b"\x41\x43"))),
    ("bad-header", "client", "DDP version", up().send(CLIENT, replace(send(), control=0x42))),
    ("bad-header", "client", "RDMAP version", up().send(CLIENT, replace(send(), rdmap=0x83))),
    ("bad-header", "client", "queue number", up().send(CLIENT, replace(send(), queue=4))),
    ("bad-header", "client", "opcode", up().send(CLIENT, replace(send(), rdmap=0x4D))),
    ("bad-header", "client", "DDP version", up().raw(CLIENT, b"GET / HTTP/1.1\r\nHost: nowhere\r\n\r\n")),
    ("reserved-bits", "client", "of DDP", up().send(CLIENT, replace(send(), control=0x45))),
    ("reserved-bits", "client", "of RDMAP", up().send(CLIENT, replace(send(), rdmap=0x53))),
    ("reserved-bits", "client", "Invalidate STag", up().send(CLIENT, send(stag=5))),
    ("bad-msn", "client", "MSN 3 on queue 0, where 2", up().send(CLIENT, send(), send(msn=3), send(msn=4))),
    ("offset-order", "client", "where 5", up().send(CLIENT, not_last(send()), send(offset=9))),
    ("offset-order", "client", "where 0x1005", up().send(CLIENT, not_last(write()), write())),
    ("offset-wraps", "client", "segment", up().send(CLIENT, write(offset=2**64 - 4))),
    ("offset-wraps", "client", "range", up().send(CLIENT, read(source=2**64 - 4))),
    ("bad-body", "client", "28", up().send(CLIENT, Segment.of(Op.READ, bytes(24)))),
    ("bad-body", "client", "operation 0 or 2", up().send(CLIENT, atomic(code=1))),
    ("bad-body", "client", "where 8", up().send(CLIENT, Segment.of(Op.IMMEDIATE, bytes(4)))),
    ("bad-body", "client", "at least 4", up().send(CLIENT, Segment.of(Op.TERMINATE))),
    ("misaligned-atomic", "client", "multiple of 8", up().send(CLIENT, atomic(0x1004))),
    ("beyond-ird", "client", "2 requests", up(ONE_EACH, ONE_EACH).send(CLIENT, read(), atomic())),
    ("bad-response", "client", "no Read", up().send(CLIENT, response())),
    ("bad-response", "server", "STag 0x78", up().send(CLIENT, read()).send(SERVER, response(stag=0x78))),
    ("bad-response", "server", "outside", up().send(CLIENT, read()).send(SERVER, response(offset=0x7001))),
    ("bad-response", "server", "with 7", up().send(CLIENT, read()).send(SERVER, response(7))),
    ("bad-response", "server", "no atomic", up().send(CLIENT, read()).send(SERVER, atomic_response())),
    ("bad-response", "server", "request 8", up().send(CLIENT, atomic()).send(SERVER, atomic_response(8))),
    ("terminated", "client", "what the client sent", up().send(CLIENT, send()).send(SERVER, terminate())),
    ("terminated", "server", "of its own", up().send(CLIENT, send()).send(SERVER, terminate(0))),
]


def reth(length):
    return struct.pack(">QII", 0x1000, 0x99, length)


def aeth(syndrome):
    return bytes([syndrome, 0, 0, 1])


FULL = bytes(256)
SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY, WRITE_FIRST, WRITE_LAST, WRITE_ONLY = 0, 1, 2, 4, 6, 8, 10
READ, ACKNOWLEDGE, FETCH_ADD = 12, 17, 20
ONLY = roce(CLIENT, SEND_ONLY, 0)
ROCE_FAULTS = [
    ("bad-crc", "A", "ICRC", [roce(CLIENT, SEND_ONLY, 0, b"abcd").replace(b"abcd", b"abce")]),
    ("bad-crc", "A", "ICRC", [roce(CLIENT, SEND_ONLY, 0, b"abcd", flags=0).replace(b"abcd", b"abce")]),
    ("bad-header", "A", "version", [roce(CLIENT, SEND_ONLY, 0, version=1)]),
    ("bad-length", "A", "does not suit", [roce(CLIENT, WRITE_ONLY, 0, bytes(8))]),
    ("bad-length", "A", "no payload", [roce(CLIENT, READ, 0, reth(8) + bytes(4))]),
    ("bad-length", "A", "Write of 9 bytes", [roce(CLIENT, WRITE_ONLY, 0, reth(9) + bytes(8))]),
    ("bad-length", "A", "no path MTU", [roce(CLIENT, SEND_FIRST, 0, bytes(300))]),
    ("bad-length", "A", "is 256",
     [roce(CLIENT, SEND_FIRST, 0, FULL), roce(CLIENT, SEND_MIDDLE, 1, FULL * 2)]),
    ("bad-length", "A", "empty", [roce(CLIENT, SEND_FIRST, 0, FULL), roce(CLIENT, SEND_LAST, 1)]),
    ("bad-length", "A", "44 of the Write",
     [roce(CLIENT, WRITE_FIRST, 0, reth(300) + FULL), roce(CLIENT, WRITE_LAST, 1, bytes(40))]),
    ("bad-sequence", "A", "without a First", [ONLY, roce(CLIENT, SEND_LAST, 1, b"x")]),
    ("bad-sequence", "A", "inside", [roce(CLIENT, SEND_FIRST, 0xFFFFFF, FULL), ONLY]),
    ("misaligned-atomic", "A", "multiple of 8",
     [roce(CLIENT, FETCH_ADD, 0, struct.pack(">QIQQ", 4, 1, 1, 0))]),
    ("nak", "B", "no receive", [ONLY, roce(SERVER, ACKNOWLEDGE, 0, aeth(0x21))]),
    ("nak", "A", "refused", [ONLY, roce(SERVER, ACKNOWLEDGE, 0, aeth(0x61))]),
]


def assert_only_fault(lines, rule, side, words):
    (line, found), = ((line, found) for line in lines for found in findings([line]))
    assert (found["rule"], found["at_fault"]) == (rule, "src" if line["side"] == side else "dst")
    assert words in found["text"] and side in found["text"]
    return found


@pytest.mark.parametrize("rule, side, words, talk", IWARP_FAULTS, ids=[case[0] for case in IWARP_FAULTS])
def test_an_iwarp_fault_names_its_side_and_section(host, rule, side, words, talk):
    lines = decode(host, talk.capture())
    assert re.match(r"RFC \d{4} §\d", assert_only_fault(lines, rule, side, words)["source"])
    assert len([line for line in lines if "ulpdu_length" in line]) >= len(talk.fpdus)


@pytest.mark.parametrize("rule, side, words, packets", ROCE_FAULTS, ids=[case[0] for case in ROCE_FAULTS])
def test_a_roce_fault_names_its_side(host, rule, side, words, packets):
    assert_only_fault(decode(host, pcap(packets)), rule, side, words)


def test_what_follows_a_terminate_and_a_close_inside_an_fpdu(host):
    talk = up().send(CLIENT, terminate(0), send()).raw(CLIENT, b"\0\x20\x41", flags=ACK | FIN)
    assert rules(decode(host, talk.capture(), "-v")) == ["terminated", "after-terminate", "closed-early"]


def test_the_manual_lists_every_rule():
    rules = (SOURCE / "tools/cli/decode/rules.hpp").read_text()
    named = set(re.findall(r'Rule \w+\{\w+, "([\w-]+)"', rules))
    manual = (SOURCE / "docs/decode.md").read_text()
    listed = re.findall(r"^\| `([\w-]+)` \| (?:error|warning|note)", manual, re.M)
    assert len(named) > 20 and named == set(listed)


def test_every_sound_message_agrees_with_tshark_and_has_no_finding(host):
    talk = up(P2P | RTR_READ | RTR_WRITE, P2P | RTR_READ).send(CLIENT, read(0), read())
    talk.send(SERVER, response(0, 0, 0), not_last(response(5)), response(3, offset=0x7005))
    for code in (0, 2):
        talk.send(CLIENT, atomic(code=code)).send(SERVER, atomic_response())
    talk.send(CLIENT, not_last(send()), send(offset=5), Segment.of(Op.SEND_SOLICITED_INVALIDATE, stag=7))
    talk.send(CLIENT, write(offset=2**64 - 5), Segment.of(Op.IMMEDIATE, b"\1\2\3\4\0\0\0\0"))
    datagrams = [
        roce(CLIENT, 11, 0, reth(4) + b"imm!data"), roce(SERVER, ACKNOWLEDGE, 0, aeth(0x1F)),
        roce(CLIENT, 23, 1, b"rkeydata", flags=0, identification=77), roce(CLIENT, READ, 2, reth(300)),
        roce(SERVER, 13, 2, aeth(0) + FULL), roce(SERVER, 15, 3, aeth(0) + bytes(44)),
        roce(CLIENT, 19, 4, struct.pack(">QIQQ", 8, 1, 2, 3)), roce(SERVER, 18, 4, aeth(0) + bytes(range(8))),
        roce(CLIENT, 0x24, 0, b"UC", qp=30), roce(CLIENT, 0x64, 0, b"qkey\0\0\0\5UD", qp=31)]
    lines = decode(host, pcap([*(segment.packet() for segment in talk.segments), *datagrams]), "-v")
    assert rules(lines, "error", "warning", "note") == ["no-setup"] * 3
    assert_agreement(lines, messages_of_tshark(host.scratch / "capture"))
    assert [line["connection"] for line in lines[-10:]] == [2] * 8 + [3, 4]


def test_a_message_that_the_capture_missed_is_nobodys_fault(host):
    talk = up(ONE_EACH, ONE_EACH)
    for _ in range(3):
        talk.send(CLIENT, read()).send(SERVER, response()).send(CLIENT, send())
    frames = [
        segment.packet(port=lost) for lost in range(len(talk.segments))
        for index, segment in enumerate(talk.segments) if index != lost]
    lines = decode(host, pcap(frames))
    assert not findings(lines) and len(lines) == len(frames) - 2 * len(talk.segments) + 2
    for name in ("rxe-write", "rxe-rping-ipv4"):
        packets = ip_packets(recorded(name))
        for lost in range(8):
            assert not findings(decode(host, pcap(packets[:lost] + packets[lost + 1:])))


def test_a_capture_that_starts_within_the_set_up_blames_nobody(host):
    segments = up(ONE_EACH, ONE_EACH).send(CLIENT, read()).send(SERVER, response()).segments
    streams = [segments[2:], segments[3:], [segments[2], *segments[4:]]]
    lines = decode(host, pcap(each.packet(port=port) for port, part in enumerate(streams) for each in part))
    assert not findings(lines)
    assert [line["side"] for line in lines if line["op"] == "read-response"] == ["server"] * 3


def test_a_qp_may_come_back_with_another_path_mtu(host):
    sizes = [(SEND_FIRST, 256), (SEND_LAST, 1), (SEND_FIRST, 512), (SEND_LAST, 300), (SEND_ONLY, 1000)]
    packets = [roce(CLIENT, opcode, psn, bytes(size)) for psn, (opcode, size) in enumerate(sizes)]
    assert rules(decode(host, pcap(packets)), "error", "warning", "note") == ["no-setup"]


def test_roce_loss_and_recovery_are_noted(host):
    first, middle, last = (
        roce(CLIENT, opcode, opcode, FULL) for opcode in (SEND_FIRST, SEND_MIDDLE, SEND_LAST))
    lines = decode(host, pcap([first, last, roce(SERVER, ACKNOWLEDGE, 1, aeth(0x60)), middle, last]))
    assert [rules([line], "note", "warning", "error") for line in lines] == [
        ["no-setup"], ["gap"], ["nak"], ["retransmission"], []]


def test_roce_with_a_snap_length(host):
    packets = ip_packets(recorded("rxe-write"))
    whole = decode(host, pcap(packets))
    lines = decode(host, pcap(packets, snap=220))
    assert [line["summary"] for line in lines] == [line["summary"] for line in whole] and not findings(lines)
    assert [line["crc"] for line in lines] == ["ok" if line["op"] == "ack" else "unchecked" for line in lines]
    assert "headers not captured" in run(host, pcap(packets, snap=34)).stdout


def test_roce_on_another_port_and_in_a_batch(host):
    parts = [roce(CLIENT, opcode, opcode, FULL[:size], port=999, identification=opcode)
             for opcode, size in ((SEND_FIRST, 256), (SEND_MIDDLE, 256), (SEND_LAST, 9))]
    payload = b"".join(part[28:] for part in parts)
    batch = ip("192.0.2.1", "192.0.2.2", 17, struct.pack(">HHHH", 50000, 999, len(payload) + 8, 0) + payload)
    other = ip("192.0.2.1", "192.0.2.2", 17, struct.pack(">HHHH", 50000, 53, 48, 0) + bytes(40))
    lines = decode(host, pcap([other, roce(CLIENT, SEND_ONLY, 0xFFFFFF, port=999), batch]))
    assert [(line["frame"], line["length"], line["crc"]) for line in lines] == [
        (2, 0, "ok"), (3, 256, "ok"), (3, 256, "ok"), (3, 9, "ok")]
    assert rules(lines, "error", "warning", "note") == ["no-setup"]


@pytest.mark.parametrize("count", [3, 30])
def test_a_batch_that_a_snap_length_cuts_blames_nobody(host, count):
    def batch(sender, packets):
        payload = b"".join(roce(sender, *packet)[28:] for packet in packets)
        udp = struct.pack(">HHHH", 50000, 4791, len(payload) + 8, 0) + payload
        return ip(*HOSTS[4][::-1 if sender else 1], 17, udp)

    opcodes = [SEND_FIRST, *[SEND_MIDDLE] * (count - 2), SEND_LAST]
    sends = batch(CLIENT, [(opcode, psn, FULL) for psn, opcode in enumerate(opcodes)])
    acks = batch(SERVER, [(ACKNOWLEDGE, psn, aeth(0x1F)) for psn in range(count)])
    lines = decode(host, pcap([sends, acks], snap=64))
    assert [line["op"] for line in lines] == ["send" if count == 3 else "unknown", "ack"]
    assert not findings(lines)


def test_no_path_mtu_is_taken_from_a_damaged_request(host):
    request, *rest = ip_packets(recorded("rxe-rping-ipv4"))
    mtu_at = 28 + 20 + 24 + 50
    damaged = request[:mtu_at] + bytes([0x10 | request[mtu_at] & 0xF]) + request[mtu_at + 1:]
    lines = decode(host, pcap([damaged, request, *rest]))
    assert lines[0]["path_mtu"] == 1 < lines[1]["path_mtu"]
    client = next(line for line in lines if line["op"] == "send")
    ends = (client[end].rpartition(":")[0] for end in ("src", "dst"))
    larger = roce(CLIENT, SEND_ONLY, client["psn"], bytes(300), qp=client["qp"], hosts=tuple(ends))
    assert rules(decode(host, pcap([damaged, request, *rest[:2], larger]))) == ["bad-crc"]
