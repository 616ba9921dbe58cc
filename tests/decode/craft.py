"""Makes captures, and decodes them. It shares no code with weft."""

import ipaddress
import json
import struct
from dataclasses import dataclass, replace

from interop.wire import CRC, ENHANCED, MARKERS, REPLY_KEY, REQUEST_KEY, Op, Segment, Setup, crc_field
from support.roce import icrc
from support.stage import SOURCE

RECORDED = sorted(SOURCE.glob("tests/*/captures/*.pcap"))
CLIENT, SERVER = 0, 1
HOSTS = {4: ("192.0.2.1", "192.0.2.2"), 6: ("2001:db8::1", "2001:db8::2")}
ETHERNET, RAW = 1, 101
FIN, SYN, ACK = 0x01, 0x02, 0x10


def recorded(name):
    return next(path for path in RECORDED if path.stem == name).read_bytes()


def ip(source, destination, protocol, payload, identification=0, flags=0x4000, options=b""):
    source, destination = ipaddress.ip_address(source), ipaddress.ip_address(destination)
    if source.version == 6:
        extension = bytes([protocol, 0]) + options.ljust(6, b"\0") if options else b""
        header = struct.pack(">IHBB", 6 << 28, len(extension + payload), 60 if options else protocol, 64)
        return header + source.packed + destination.packed + extension + payload
    size = 20 + len(options)
    header = struct.pack(
        ">BBHHHBBH", 0x40 | size // 4, 0, size + len(payload), identification, flags, 64, protocol, 0)
    return header + source.packed + destination.packed + options + payload


def ethertype(packet):
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(packet, addresses=bytes(12)):
    return (addresses + ethertype(packet) + packet).ljust(60, b"\0")


def pcap(frames, link=RAW, snap=0x40000, order="<", magic=0xA1B2C3D4):
    """Each frame comes one tick after the one before."""
    return struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap, link) + b"".join(
        struct.pack(f"{order}IIII", 1000, tick, min(len(frame), snap), len(frame)) + frame[:snap]
        for tick, frame in enumerate(frames))


def pcapng(links, frames, order="<"):
    """`frames` are pairs of an interface and bytes. The interfaces differ in their snap lengths."""
    def block(kind, body):
        size = struct.pack(f"{order}I", 12 + len(body) + -len(body) % 4)
        return struct.pack(f"{order}I", kind) + size + body + bytes(-len(body) % 4) + size

    return b"".join([
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
        *(block(1, struct.pack(f"{order}HHI", link, 0, 70000 + index)) for index, link in enumerate(links)),
        *(block(6, struct.pack(f"{order}5I", interface, 0, tick, len(frame), len(frame)) + frame)
          for tick, (interface, frame) in enumerate(frames))])


@dataclass
class Tcp:
    """A segment. Its offsets count from the first byte after the SYN."""
    sender: int
    offset: int
    payload: bytes = b""
    acknowledged: int = 0
    flags: int = ACK

    def packet(self, family=4, port=40000, first=(0xFFFF_FF00, 0x7FFF_FF00), **how):
        """By default the sequence numbers soon wrap, as unsigned and as signed numbers."""
        order = slice(None, None, -1 if self.sender else 1)
        own, peers = first[order]
        header = struct.pack(
            ">HHIIBBHHH", *(port, 5445)[order], (own + self.offset) % 2**32,
            (peers + self.acknowledged) % 2**32, 0x50, self.flags, 0xFFFF, 0, 0)
        return ip(*HOSTS[family][order], 6, header + self.payload, **how)


class Talk:
    """An iWARP connection, written down as TCP segments."""

    def __init__(self, crc=True, markers=False):
        self.crc, self.markers = crc, markers
        self.segments = [Tcp(CLIENT, -1, flags=SYN), Tcp(SERVER, -1, flags=SYN | ACK)]
        self.sent = [0, 0]
        self.position = [0, 0]
        self.msn = {}
        self.fpdus = []  # (sender, start, end, segment)

    def raw(self, sender, data, mss=65000, flags=ACK):
        for at in range(0, max(len(data), 1), mss):
            piece = data[at:at + mss]
            self.segments.append(Tcp(sender, self.sent[sender], piece, self.sent[1 - sender], flags))
            self.sent[sender] += len(piece)
        return self

    def setup(self, sender, word=None, data=b"", flags=0, **how):
        flags |= CRC * self.crc | MARKERS * self.markers | ENHANCED * (word is not None)
        frame = Setup(REPLY_KEY if sender else REQUEST_KEY, flags, 1 if word is None else 2, word or 0, data)
        return self.raw(sender, bytes(frame), **how)

    def connect(self, request=None, reply=None, **how):
        return self.setup(CLIENT, request, **how).setup(SERVER, reply, **how)

    def frame(self, sender, segment):
        ulpdu = segment.ulpdu
        plain = len(ulpdu).to_bytes(2, "big") + ulpdu + bytes([segment.pad]) * segment.pad_size + bytes(4)
        wire, length_at = bytearray(), 0
        for at in range(0, len(plain), 4):
            if self.markers and (self.position[sender] + len(wire)) % 512 == 0:
                wire += struct.pack(">I", len(wire) - length_at)
                length_at = length_at if at else 4
            wire += plain[at:at + 4]
        if self.crc:
            wire[-4:] = crc_field(wire[:-4] + b"!" * (not segment.crc_is_right))
        self.position[sender] += len(wire)
        return bytes(wire)

    def send(self, sender, *segments, **how):
        """Numbers the untagged ones that have no MSN."""
        data = b""
        for segment in segments:
            if not segment.tagged and not segment.msn:
                queue = (sender, segment.queue)
                segment = replace(segment, msn=self.msn.get(queue, 1))
                self.msn[queue] = segment.msn + segment.last
            start = self.sent[sender] + len(data)
            data += self.frame(sender, segment)
            self.fpdus.append((sender, start, self.sent[sender] + len(data), segment))
        return self.raw(sender, data, **how)

    def capture(self, **how):
        return pcap([segment.packet() for segment in self.segments], **how)


def send(payload=b"hello", **fields):
    return Segment.of(Op.SEND, payload, **fields)


def write(payload=b"hello", stag=0x1234, offset=0x1000, opcode=Op.WRITE):
    return Segment.of(opcode, payload, stag=stag, offset=offset)


def roce(sender, opcode, psn, rest=b"", qp=None, family=4, port=4791, version=0, hosts=None, **how):
    """`rest` is what follows the BTH."""
    pad = -len(rest) % 4
    body = struct.pack(">BBHII", opcode, pad << 4 | version, 0xFFFF, qp or 18 - sender, psn)
    body += rest + bytes(pad)
    udp = struct.pack(">HHHH", 50000, port, len(body) + 12, 0) + body + bytes(4)
    packet = ip(*(hosts or HOSTS[family])[::-1 if sender else 1], 17, udp, **how)[:-4]
    return packet + icrc(packet)


def marked(packet, cause=0, kind=1):
    return b"\2weft" + bytes([kind, 2]) + cause.to_bytes(5, "big") + b"\x08\x00" + packet


def event(text, cause=0):
    line = b"<135>weft: " + text
    udp = struct.pack(">HHHH", 514, 514, 8 + len(line), 0) + line
    return marked(ip("127.0.0.1", "127.0.0.1", 17, udp), cause, kind=0)


class Recording:
    """One process's trace, or a capture. `clock` turns true nanoseconds into its own."""

    def __init__(self, clock=lambda time: time):
        self.clock = clock
        self.records = []

    def add(self, time, frame):
        """Returns the frame's number."""
        self.records.append((10**18 + round(self.clock(time)), frame))
        return len(self.records)

    def sent(self, time, packet, post=0):
        return self.add(time, marked(packet, post))

    def received(self, time, packet):
        return self.add(time, marked(packet, kind=2))

    def event(self, time, text, cause=0):
        return self.add(time, event(text.encode(), cause))

    def file(self, snap=0x40000):
        return pcap([], ETHERNET, magic=0xA1B23C4D) + b"".join(
            struct.pack("<IIII", *divmod(time, 10**9), len(frame[:snap]), len(frame)) + frame[:snap]
            for time, frame in self.records)


def save(host, name, content):
    path = host.scratch / name
    path.write_bytes(content)
    path.chmod(0o644)
    return path


def run(host, capture, *options, status=0):
    """A list of captures is joined."""
    if isinstance(capture, list):
        names = [save(host, f"{number}.pcap", each).name for number, each in enumerate(capture, 1)]
    else:
        names = [save(host, "capture", capture).name]
    return host.command("decode", *options, *names, status=status)


def trace_rping(server, client, port, pings=3):
    """Returns the client's trace and the server's."""
    rping = ["rping", "-a", server.address, "-p", port, "-C", pings]
    listener = server.start(*rping, "-s", settings={"trace.file": "server.pcapng"}).wait_for_listener(port)
    client.run(*rping, "-c", settings={"trace.file": "client.pcapng"})
    listener.wait()
    return [(server.scratch / f"{side}.pcapng").read_bytes() for side in ("client", "server")]


def decode(host, capture, *options):
    return [json.loads(line) for line in run(host, capture, "--json", *options).stdout.splitlines()]


def findings(lines, *severities):
    return [
        finding for line in lines for finding in line["findings"]
        if finding["severity"] in (severities or ("error", "warning"))]


def rules(lines, *severities):
    return [finding["rule"] for finding in findings(lines, *severities)]
