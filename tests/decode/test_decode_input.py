"""The forms that a capture can take, damaged and hostile files, and the bound on memory."""

import gzip
import json
import os
import random
import re
import struct

import pytest

from decode.craft import (
    CLIENT, ETHERNET, RAW, SERVER, SYN, Talk, Tcp, decode, ethernet, ethertype, findings, ip, pcap, pcapng,
    recorded, roce, rules, run, send, write)
from support.roce import ip_packets

OPS = ["mpa-request", "mpa-reply", "send", "write", "send"]
WRAPPERS = {
    "ethernet": (ETHERNET, ethernet),
    "vlan": (ETHERNET, lambda packet: bytes(12) + b"\x81\x00\x00\x07" + ethertype(packet) + packet),
    "two vlans": (
        ETHERNET, lambda packet: bytes(12) + b"\x88\xa8\0\1\x81\0\0\2" + ethertype(packet) + packet),
    "cooked": (113, lambda packet: bytes(14) + ethertype(packet) + packet),
    "cooked 2": (276, lambda packet: ethertype(packet) + bytes(18) + packet),
    "loopback": (0, lambda packet: b"\2\0\0\0" + packet),
    "raw": (RAW, lambda packet: packet),
}


def packets(family=4, **how):
    talk = Talk().connect().send(CLIENT, send()).send(SERVER, write())
    datagram = roce(CLIENT, 4, 0, b"hi", family=family)
    return [*(segment.packet(family, **how) for segment in talk.segments), datagram]


def ops(lines):
    assert not findings(lines)
    return [line["op"] for line in lines]


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("name", WRAPPERS)
def test_each_link_type_is_read(host, name, family):
    link, wrap = WRAPPERS[name]
    lines = decode(host, pcap(map(wrap, packets(family)), link))
    assert ops(lines) == OPS
    assert lines[0]["src"] == ("192.0.2.1:40000" if family == 4 else "[2001:db8::1]:40000")


@pytest.mark.parametrize("family", [4, 6])
def test_ip_options_and_a_length_left_to_the_card_are_read(host, family):
    assert ops(decode(host, pcap(packets(family, options=b"\1\2\0\0")))) == OPS
    at = 2 if family == 4 else 4
    assert ops(decode(host, pcap(each[:at] + bytes(2) + each[at + 2:] for each in packets(family)))) == OPS


@pytest.mark.parametrize("order", "<>")
def test_byte_orders_nanoseconds_and_mixed_interfaces(host, order):
    assert decode(host, pcap(packets(), order=order))[0]["time"] == 2e-6
    in_nanoseconds = pcap([bytes(20)] * 2998 + packets(), order=order, magic=0xA1B23C4D)
    assert decode(host, in_nanoseconds)[0]["time"] == 3e-6
    usb = 189
    frames = [(0, packets()[2]), *(
        (1, ethernet(packet)) if index % 2 else (2, packet) for index, packet in enumerate(packets()))]
    lines = decode(host, pcapng([usb, ETHERNET, RAW], frames, order))
    assert (ops(lines), lines[0]["frame"]) == (OPS, 4)


def test_gzip_and_standard_input(host):
    whole = pcap(packets())
    two_members = gzip.compress(whole[:100]) + gzip.compress(whole[100:])
    expected = run(host, whole).stdout
    assert run(host, two_members).stdout == expected
    piped = host.spawn("sh", "-c", f"dd bs=1 status=none <capture | {host.weft} decode -").wait()
    assert (piped.stdout, piped.stderr) == (expected, "")


def test_a_live_capture_is_shown_as_it_comes(host):
    os.mkfifo(host.scratch / "pipe")
    (host.scratch / "pipe").chmod(0o666)
    decoder = host.spawn(host.weft, "decode", "pipe")
    with open(host.scratch / "pipe", "wb", buffering=0) as pipe:
        pipe.write(pcap(packets()[:3]))
        decoder.wait_for_output("MPA Request")
    assert "1 message on" in decoder.wait().stdout


@pytest.mark.parametrize("pack", [
    pcap, lambda frames: pcapng([RAW], [(0, frame) for frame in frames]),
    lambda frames: gzip.compress(pcap(frames), compresslevel=0)])
def test_a_truncated_file_gives_what_it_holds_and_a_warning(host, pack):
    cut = pack(packets())[:-20]
    decoder = run(host, cut, "--json")
    assert [json.loads(line)["op"] for line in decoder.stdout.splitlines()] == OPS[:-1]
    assert "warning: the file is truncated or damaged after 6 frames" in decoder.stderr
    assert run(host, cut).stderr == decoder.stderr


@pytest.mark.parametrize("content, words", [
    (b"", "not a pcap or pcapng file"),
    (b"Dear reader, this is no capture.", "not a pcap or pcapng file"),
    (b"\x1f\x8bnot gzip either", "gzip: "),
    (pcap([], link=105), "its link type is 802.11"),
    (pcapng([105], [(0, bytes(40))]), "its link type is 802.11")], ids=range(5))
def test_what_is_no_capture_is_refused(host, content, words):
    decoder = run(host, content, status=2)
    assert words in decoder.stderr and "'capture'" in decoder.stderr and not decoder.stdout


def test_bad_arguments_and_a_full_disk_are_explained(host):
    assert "name a capture" in host.command("decode", status=2).stderr
    assert "'absent': No such file" in host.command("decode", "absent", status=2).stderr
    assert "Is a directory" in host.command("decode", ".", status=2).stderr
    assert run(host, pcap([])).stdout == "No iWARP or RoCEv2 message in 0 frames; 0 errors, 0 warnings\n"
    run(host, pcap(packets()))
    assert "cannot write" in host.spawn("sh", "-c", f"{host.weft} decode capture >/dev/full").wait(1).stderr


def test_a_peers_text_stays_text(host):
    nasty = b'\x1b[2J\x9b\xc2\x9b\xff\n"\\'
    talk = Talk().connect(data=nasty).send(CLIENT, send(nasty), send(b'a "quoted\\" word'))
    other = Talk().setup(CLIENT).raw(SERVER, nasty * 3)
    capture = pcap(
        [*(each.packet() for each in talk.segments), *(each.packet(port=9) for each in other.segments)])
    assert re.fullmatch(r"[ -~§\n]*", run(host, capture, "-v").stdout)
    lines = decode(host, capture, "-v")
    assert lines[3]["fields"][-2]["value"] == '16 bytes: "a "quoted\\" word"'
    assert lines[-1]["summary"].startswith('"\\x1b[2J\\x9b')


def test_damaged_packets_never_stop_it(host):
    talk = Talk(markers=True).connect(0x10001, 0x10001)
    talk.send(CLIENT, send(bytes(700)), write(), send(), mss=300)
    sources = [[each.packet() for each in talk.segments], *(
        ip_packets(recorded(name)) for name in ("siw-rping", "siw-bad-rkey", "rxe-rping-ipv6", "rxe-write"))]
    chance = random.Random(1)
    frames = []
    for round_ in range(1500):
        for packet in map(bytearray, chance.choice(sources)):
            if packet[0] >> 4 == 4:
                packet[13:15] = packet[17:19] = struct.pack(">H", round_)
            while chance.random() < 0.3:
                at = chance.randrange(min(len(packet), 120))
                packet[at] = chance.choice([0, 1, 255, chance.randrange(256)])
            frames.append(bytes(packet[:chance.randrange(len(packet))] if chance.random() < 0.05 else packet))
    lines = decode(host, pcap(frames))
    assert len(set(rules(lines))) >= 12
    assert re.fullmatch(r"[ -~§\n]*", run(host, pcap(frames[:5000]), "-v").stdout)


def test_a_stream_of_false_starts_gives_nothing(host):
    """Every eighth byte begins a Write of 64 KiB, and nothing that follows bears it out."""
    bait = b"\xff\xee\xc1\x40\1\2\3\4" * 8000
    frames = [Tcp(CLIENT, at, bait).packet() for at in range(0, 2**22, len(bait))]
    assert run(host, pcap(frames)).stdout.startswith("No iWARP")


def rounds_of(kind):
    """Each call gives the frames of more of that kind of traffic."""
    talk = Talk(crc=False).connect().send(CLIENT, send(), write(bytes(3000)), mss=1500)
    opening = [bytearray(each.packet()) for each in talk.segments[:-1]]
    if kind == "roce":
        opening = [bytearray(roce(CLIENT, 4, 0))]
    if kind == "other tcp":
        opening = [bytearray(Tcp(CLIENT, -1, flags=SYN).packet())]

    def frames(number):
        if kind == "one stream with holes":
            return [Tcp(CLIENT, number * 1000, bytes(900)).packet()] if number else opening
        for packet in opening:
            packet[12:15] = packet[16:19] = number.to_bytes(3, "big")
        return map(bytes, opening)
    return frames


@pytest.mark.parametrize("kind, count", [
    ("iwarp", 17_000), ("other tcp", 20_000), ("roce", 40_000), ("one stream with holes", 12_000)])
def test_memory_does_not_grow_with_the_capture(host, kind, count):
    os.mkfifo(host.scratch / "pipe")
    (host.scratch / "pipe").chmod(0o666)
    frames = rounds_of(kind)
    peaks = []
    decoder = host.spawn("sh", "-c", f"exec {host.weft} decode pipe >/dev/null")
    with open(host.scratch / "pipe", "wb") as pipe:
        pipe.write(pcap([]))
        for part in (range(count), range(count, 3 * count)):
            for number in part:
                pipe.write(pcap(frames(number))[24:])
            # Once more than the pipe and the decoder's buffers hold has been written, the rest has been read.
            pipe.write(pcap([ip("192.0.2.9", "192.0.2.9", 1, bytes(60000))] * 6)[24:])
            pipe.flush()
            with open(f"/proc/{decoder.pid}/status") as status:
                peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]))
    decoder.wait()
    assert peaks[1] < peaks[0] + 2048 and peaks[1] < 64 * 1024, peaks


def test_other_traffic_does_not_push_a_connection_out(host):
    talk = Talk().connect().send(CLIENT, send()).send(CLIENT, send())
    *before, after = [segment.packet() for segment in talk.segments]
    flood = rounds_of("other tcp")
    between = [frame for number in range(20_000) for frame in flood(number)]
    lines = decode(host, pcap([*before, *between, after]))
    assert [(line["connection"], line["findings"]) for line in lines] == [(1, [])] * 4
