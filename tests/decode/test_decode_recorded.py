"""`weft decode` on what Linux's siw and rxe sent, against tshark."""

import random
import struct
from collections import defaultdict

import pytest

from decode.craft import CLIENT, RECORDED, Talk, decode, findings, pcap, recorded, roce, run
from decode.oracle import assert_agreement, messages_of_tshark
from support.roce import ip_packets

FAULTS = {
    "siw-bad-rkey": [("terminated", "dst"), ("mirrored-terminate", "src")],
    "rxe-bad-rkey": [("nak", "dst")],
}


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_tshark_reads_the_same_messages(host, path):
    lines = decode(host, path.read_bytes(), "-v")
    assert_agreement(lines, messages_of_tshark(path))
    found = findings(lines, "error", "warning", "note")
    assert [(each["rule"], each["at_fault"]) for each in found] == FAULTS.get(path.stem, [])
    assert {line["connection"] for line in lines} == {1}
    assert all((line["side"] == "server") == ("11" in line["src"].rpartition(":")[0]) for line in lines)
    if path.stem.startswith("rxe"):
        assert {line["crc"] for line in lines} == {"ok"}


def assert_every_bit_is_in_a_field(line):
    bits = [8 * field["offset"] + field.get("bit", 0) + at for field in line["fields"]
            for at in range(field.get("bits", 8 * field["length"]))
            if field["name"] not in ("Syndrome", "Ready to receive (B, C, D)")]  # These two sum up others.
    assert sorted(bits) == list(range(8 * line["size"])), line["title"]


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_every_bit_is_in_one_field(host, path):
    for line in decode(host, path.read_bytes(), "-v"):
        assert_every_bit_is_in_a_field(line)


def test_so_it_is_in_each_opcode_and_cm_message_and_flags_explain_their_values(host):
    chance = random.Random(1)
    mads = [struct.pack(">II4s4xQHHI", 0x8001_0000, 1, b"\1\7\2\3", 1, kind, 0, 0) + chance.randbytes(232)
            for kind in range(0x10, 0x19) for _ in range(12)]
    packets = [roce(CLIENT, 0x64, 0, mad, qp=1) for mad in mads]
    packets += [roce(CLIENT, opcode, chance.getrandbits(32), chance.randbytes(41),
                     version=chance.randrange(4) << 6, qp=chance.getrandbits(32)) for opcode in range(256)]
    for port in range(1, 40):
        talk = Talk(*chance.choices([False, True], k=2))
        talk.setup(CLIENT, chance.choice([None, chance.getrandbits(32)]), flags=chance.choice([0, 0x20]))
        packets += [each.packet(port=port) for each in talk.segments]
    packets += ip_packets(recorded("siw-read"))
    packets += [each.packet() for each in Talk().raw(CLIENT, b"MPA ID Req Frame\0\2\0\0").segments]
    lines = [line for line in decode(host, pcap(packets), "-v") if line["type"] == "message"]
    assert len({line["op"] for line in lines if line["op"].startswith("cm-")}) == 9
    flags = defaultdict(dict)
    for line in lines:
        assert_every_bit_is_in_a_field(line)
        for field in line["fields"]:
            if field.get("bits") == 1 and field["name"] != "Reserved":
                flags[field["name"]][field["value"]] = field["explanation"]
    assert len(flags) == 19
    assert [name for name, each in flags.items() if len(set(each.values())) != 2] == []


def test_a_refusal_and_a_response_name_their_causes(host):
    for name in ("siw-bad-rkey", "rxe-bad-rkey"):
        lines = decode(host, recorded(name))
        [cause] = [line["frame"] for line in lines if line["op"] == "write"]
        assert [each["about"] for each in findings(lines) if "about" in each] == [cause]
    for name in ("siw-read", "siw-rping-p2p", "rxe-rping-ipv4"):
        asked = None
        for line in decode(host, recorded(name)):
            asked = line["frame"] if line["op"] == "read-request" else asked
            assert line.get("request") == (asked if line["op"] == "read-response" else None)
        assert asked


def test_the_text_has_a_line_for_each_message(host):
    assert run(host, recorded("rxe-bad-rkey")).stdout.splitlines()[4:] == [
        "     4   0.070814  #1 client -> server  Write Only: 64 bytes to rkey 0x9b1 at 0x55d85fe97000, "
        "QP 19, PSN 13537718, ICRC ok",
        "     5   0.078580  #1 client <- server  NAK: remote access error, QP 19, PSN 13537718, ICRC ok",
        "                      warning: the server refused what the client sent with PSN 13537718 [frame 4]",
        "     6   1.093259  #1 client -> server  CM Disconnect Request: ICRC ok",
        "     7   1.122004  #1 client <- server  CM Disconnect Reply: ICRC ok",
        "7 messages on 1 connection in 7 frames; 0 errors, 1 warning"]


def test_verbose_text_shows_the_fields(host):
    text = run(host, recorded("siw-rping-crc"), "-v", "--brief").stdout
    assert text.startswith("Connection 1: iWARP, client 192.0.2.12:58071, server 192.0.2.11:7174\n#1 ")
    assert "       4  DDP     STag                       0xaddb2600\n" in text
    assert '64 bytes: "rdma-ping-0: ABC' in text
