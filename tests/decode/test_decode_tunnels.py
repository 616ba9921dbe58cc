"""Captures from mirror ports and overlays, and what the decoder says of a file with no message."""

import struct

import pytest

from decode.craft import (
    CLIENT, ETHERNET, RECORDED, Talk, Tcp, decode, ethernet, ethertype, findings, ip, pcap, recorded, roce,
    run, send)
from decode.oracle import assert_agreement, messages_of_tshark
from support.roce import ip_packets
from support.stage import SOURCE

OUTER = {4: ("198.51.100.1", "198.51.100.2"), 6: ("2001:db8:f::1", "2001:db8:f::2")}
BRIDGED, ERSPAN, ERSPAN_3 = b"\x65\x58", b"\x88\xbe", b"\x22\xeb"


def gre(flags, kind, rest, family=4):
    return ip(*OUTER[family], 47, struct.pack(">H", flags) + kind + bytes(4 * flags.bit_count()) + rest)


def udp(port, rest, family=4):
    return ip(*OUTER[family], 17, struct.pack(">HHHH", 50000, port, 8 + len(rest), 0) + rest)


def erspan_3(flags, rest):
    return gre(0x1000, ERSPAN_3, struct.pack(">IIHH", 0x2000_0001, 0, 0, flags) + rest)


def vxlan(packet, port=4789, family=4):
    return udp(port, struct.pack(">II", 0x0800_0000, 256) + ethernet(packet), family)


def geneve(kind, rest, options=b""):
    return udp(6081, bytes([len(options) // 4, 0]) + kind + struct.pack(">I", 256) + options + rest)


# Each wraps an IP packet in another.
TUNNELS = {
    "ERSPAN I": lambda packet: gre(0, ERSPAN, ethernet(packet)),
    "ERSPAN II": lambda packet: gre(0x1000, ERSPAN, struct.pack(">II", 0x1000_0001, 0) + ethernet(packet)),
    "ERSPAN III": lambda packet: erspan_3(0x8000, ethernet(packet)),
    "ERSPAN III with a subheader and the FCS": lambda packet: erspan_3(
        0x8001, b"\x0c" + bytes(7) + ethernet(packet) + b"FCS!"),
    "ERSPAN III of IP": lambda packet: erspan_3(2 << 10, packet),
    "GRE": lambda packet: gre(0, BRIDGED, ethernet(packet)),
    "GRE of IP with every option over IPv6": lambda packet: gre(0xB000, ethertype(packet), packet, 6),
    "GRE of a VLAN": lambda packet: gre(
        0x2000, BRIDGED, bytes(12) + b"\x81\0\0\7" + ethertype(packet) + packet),
    "VXLAN": vxlan,
    "VXLAN on Linux's port over IPv6": lambda packet: vxlan(packet, 8472, 6),
    "Geneve": lambda packet: geneve(BRIDGED, ethernet(packet)),
    "Geneve of IP with options": lambda packet: geneve(ethertype(packet), packet, b"\xff\xf0\1\2" + bytes(8)),
    "a mirror of an overlay": lambda packet: gre(0, ERSPAN, ethernet(vxlan(packet))),
}
PLAIN = [packet for name in ("siw-bad-rkey", "siw-rping-crc", "rxe-rping-ipv6", "rxe-bad-rkey")
         for packet in ip_packets(recorded(name))]


@pytest.mark.parametrize("name", TUNNELS)
def test_a_tunnel_changes_no_message_or_finding(host, name):
    packets = [packet for path in RECORDED for packet in ip_packets(path.read_bytes())]
    plain = run(host, pcap(packets), "-v", "--json").stdout
    assert '"terminated"' in plain and '"nak"' in plain
    wrapped = pcap(map(ethernet, map(TUNNELS[name], packets)), ETHERNET)
    assert run(host, wrapped, "-v", "--json").stdout == plain


def test_tshark_agrees_in_every_tunnel(host):
    """Each tunnel carries the same packets, and TCP's have ports of their own in each."""
    def moved(packet, number):
        if packet[0] >> 4 != 4 or packet[9] != 6:
            return packet
        ports = (port + 100 * number for port in struct.unpack_from(">HH", packet, 20))
        return packet[:20] + struct.pack(">HH", *ports) + packet[24:]

    # tshark 4.0 reads only Ethernet frames in ERSPAN III.
    known = [wrap for name, wrap in TUNNELS.items() if name != "ERSPAN III of IP"]
    wrapped = [wrap(moved(packet, number)) for number, wrap in enumerate(known) for packet in PLAIN]
    lines = decode(host, pcap(map(ethernet, wrapped), ETHERNET))
    assert_agreement(lines, messages_of_tshark(host.scratch / "capture"))
    assert len(lines) == len(known) * len(decode(host, pcap(PLAIN)))


def test_tshark_agrees_on_what_linux_wrapped(host):
    path = SOURCE / "tests/decode/captures/vxlan-rping.pcapng"
    lines = decode(host, path.read_bytes())
    assert_agreement(lines, messages_of_tshark(path))
    assert {line["protocol"] for line in lines if line["crc"] == "ok"} == {"iwarp", "roce"}
    assert not findings(lines)


def test_a_mirror_that_cuts_or_fragments_frames_is_like_a_snap_length(host):
    talk = Talk().connect().send(CLIENT, send(bytes(1400))).send(CLIENT, send())
    packets = [*(each.packet() for each in talk.segments), roce(CLIENT, 4, 0, bytes(1024))]
    expected = decode(host, pcap(packets, snap=202))
    assert [line["crc"] for line in expected[2:]] == ["unchecked", "ok", "unchecked"]
    assert decode(host, pcap(TUNNELS["ERSPAN II"](packet[:202]) for packet in packets)) == expected
    fragments = [ip(*OUTER[4], 47, TUNNELS["ERSPAN II"](each)[20:252], flags=0x2000) for each in packets]
    assert decode(host, pcap(fragments)) == expected


def test_tunnels_that_are_cut_anywhere_or_nested_without_end(host):
    def nested(depth):
        packet = roce(CLIENT, 4, 0)
        for _ in range(depth):
            packet = gre(0, b"\x08\x00", packet)
        return packet

    assert [line["op"] for line in decode(host, pcap([nested(8)]))] == ["send"]
    assert "tunnels more than 8 deep (2 frames)" in run(host, pcap([nested(9), nested(2700)])).stdout
    whole = [wrap(roce(CLIENT, 4, 0, b"data")) for wrap in TUNNELS.values()]
    lines = decode(host, pcap(packet[:size] for packet in whole for size in range(len(packet) + 1)))
    assert {line["crc"] for line in lines} == {"ok", "unchecked"} and not findings(lines)


def test_a_file_with_no_message_is_described(host, show):
    ssh, dns = Tcp(CLIENT, 0, b"SSH-2.0").packet(port=22), udp(53, b"query")
    packets = [ssh] * 6 + [vxlan(dns)] * 5 + [gre(0, b"\x88\x0b", bytes(20))] * 2
    packets.append(ip(*OUTER[4], 89, bytes(9)))
    frames = [*map(ethernet, packets), *[bytes(12) + b"\x89\x15" + bytes(50)] * 4,
              *[bytes(12) + b"\x12\x34" + bytes(50)] * 3]
    words = ("The file holds TCP port 22 (6 frames), UDP port 53 in VXLAN (5 frames), RoCEv1 (4 frames), "
             "EtherType 0x1234 (3 frames), cut or unknown GRE (2 frames) and 1 other frame.")
    capture = pcap(frames, ETHERNET)
    assert run(host, capture).stdout.splitlines() == [
        "No iWARP or RoCEv2 message in 21 frames; 0 errors, 0 warnings", words]
    as_json = run(host, capture, "--json")
    assert as_json.stdout == "" and words in as_json.stderr
    assert words in show(capture).text("#notice")
    assert "File 2 holds UDP port 53 (1 frame)." in run(host, [capture, pcap([dns])]).stdout
    assert "holds" not in run(host, pcap([ssh, roce(CLIENT, 4, 0)])).stdout
