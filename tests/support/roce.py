"""Hosts whose programs run on RoCE, and checks on the packets that they send."""

import re
import struct
import zlib
from dataclasses import replace

from harness.ports import free_port
from support.host import Host

UDADDY_PORT = 7174  # It has no option for another.


def on_roce(host: Host, **settings: object) -> Host:
    """Outside a namespace, each test has a UDP port of its own."""
    own_port = {} if host.namespace else {"roce.udp_port": free_port()}
    return replace(host, settings={**host.settings, "protocol": "roce", **own_port, **settings})


def gids(devinfo_output: str) -> list[str]:
    """The addresses in what `ibv_devinfo -v` prints."""
    return re.findall(r"GID\[ *\d+\]:\s+(?:::ffff:)?(\S+), RoCE v2", devinfo_output)


def gid_index(host: Host, address: str) -> int:
    return gids(host.run("ibv_devinfo", "-v").stdout).index(address)


def counters(log: str) -> dict[str, int]:
    """What a process with log=info has counted, from its last words."""
    line = re.search(r"roce: counted(.*)", log)
    assert line, log
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line[1])}


def icrc(packet: bytes) -> bytes:
    """Of an IP packet less its last four bytes. It shares no code with weft's."""
    masked = bytearray(packet)
    ipv4 = packet[0] >> 4 == 4
    udp = 20 if ipv4 else 40
    masked[0] |= 0 if ipv4 else 0x0F
    for offset in [*((1, 8, 10, 11) if ipv4 else (1, 2, 3, 7)), udp + 6, udp + 7, udp + 12]:
        masked[offset] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


def ip_packets(capture: bytes) -> list[bytes]:
    packets = []
    offset = 24
    while offset < len(capture):
        (size,) = struct.unpack_from("=I", capture, offset + 8)
        frame = capture[offset + 16:offset + 16 + size]
        offset += 16 + size
        if frame[12:14] in (b"\x08\x00", b"\x86\xdd"):
            packets.append(frame[14:])
    return packets
