"""iWARP's wire formats for scripted peers. They share no code with weft, so the two check each other."""

import socket
import struct
from dataclasses import dataclass
from enum import IntEnum

REQUEST_KEY, REPLY_KEY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC, REJECTED, ENHANCED = 0x80, 0x40, 0x20, 0x10
# The word that begins an enhanced frame's private data (RFC 6581 §9).
PEER_TO_PEER, RTR_SEND, RTR_WRITE, RTR_READ = 0x8000_0000, 0x4000_0000, 0x8000, 0x4000
ANY_RTR = RTR_SEND | RTR_WRITE | RTR_READ
IRD_BITS, ORD_BITS = 0x3FFF_0000, 0x3FFF
TAGGED, LAST = 0x80, 0x40

READ_REQUEST = struct.Struct(">IQIIQ")  # Sink STag and offset, length, source STag and offset.
ADVERT = struct.Struct(">QII")  # rping's Send: address, STag and length.


class Op(IntEnum):
    WRITE = 0
    READ = 1
    RESPONSE = 2
    SEND = 3
    SEND_INVALIDATE = 4
    SEND_SOLICITED = 5
    SEND_SOLICITED_INVALIDATE = 6
    TERMINATE = 7
    IMMEDIATE = 8
    IMMEDIATE_SOLICITED = 9
    ATOMIC = 10


def _crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(value) for value in range(256)]


def crc_field(data):
    crc = 0xFFFF_FFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return (crc ^ 0xFFFF_FFFF).to_bytes(4, "little")


@dataclass
class Setup:
    key: bytes
    flags: int
    revision: int
    word: int = 0  # Only with the ENHANCED flag.
    data: bytes = b""

    @property
    def ird(self):
        return (self.word & IRD_BITS) >> 16

    @property
    def ord(self):
        return self.word & ORD_BITS

    def __bytes__(self):
        data = (self.word.to_bytes(4, "big") if self.flags & ENHANCED else b"") + self.data
        return self.key + struct.pack(">BBH", self.flags, self.revision, len(data)) + data


@dataclass
class Segment:
    control: int
    rdmap: int
    stag: int = 0
    offset: int = 0  # The tagged offset, or the message offset.
    queue: int = 0
    msn: int = 0
    payload: bytes = b""
    stub: bytes = b""  # In place of all the above, for a ULPDU that is shorter than its header.
    pad: int = 0  # The value of the pad bytes.
    crc_is_right: bool = True
    markers: int = 0  # How many it arrived with.

    @classmethod
    def of(cls, opcode, payload=b"", **fields):
        tagged = TAGGED if opcode in (Op.WRITE, Op.RESPONSE) else 0
        queue = {Op.READ: 1, Op.TERMINATE: 2}.get(opcode, 0)
        return cls(tagged | LAST | 1, 0x40 | opcode, queue=queue, payload=payload, **fields)

    @classmethod
    def parse(cls, ulpdu):
        if len(ulpdu) < (14 if ulpdu[0] & TAGGED else 18):
            return cls(0, 0xF, stub=ulpdu)
        if ulpdu[0] & TAGGED:
            return cls(*struct.unpack_from(">BBIQ", ulpdu), payload=ulpdu[14:])
        control, rdmap, stag, queue, msn, offset = struct.unpack_from(">BBIIII", ulpdu)
        return cls(control, rdmap, stag, offset, queue, msn, ulpdu[18:])

    @property
    def opcode(self):
        return self.rdmap & 0xF

    @property
    def tagged(self):
        return bool(self.control & TAGGED)

    @property
    def last(self):
        return bool(self.control & LAST)

    @property
    def ulpdu(self):
        rest = struct.pack(">Q", self.offset) if self.tagged else struct.pack(
            ">III", self.queue, self.msn, self.offset)
        return self.stub or struct.pack(">BBI", self.control, self.rdmap, self.stag) + rest + self.payload

    @property
    def pad_size(self):
        return -(len(self.ulpdu) + 2) % 4

    def __bytes__(self):
        """As an FPDU without markers."""
        covered = len(self.ulpdu).to_bytes(2, "big") + self.ulpdu + bytes([self.pad]) * self.pad_size
        return covered + crc_field(covered if self.crc_is_right else covered + b"!")


class Stream:
    """Reads frames from a socket. Its close raises EOFError, and a reset ConnectionError."""

    def __init__(self, connected, time_limit=60):
        self.socket = connected
        self.has_markers = False
        self.frames = 0
        self._position = 0  # From the end of the set-up frame.
        connected.settimeout(time_limit)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _exactly(self, size):
        data = b""
        while len(data) < size:
            more = self.socket.recv(size - len(data))
            if not more:
                raise EOFError("the connection was closed")
            data += more
        return data

    def read_setup(self):
        key, flags, revision, size = struct.unpack(">16sBBH", self._exactly(20))
        data = self._exactly(size)
        self.frames += 1
        if flags & ENHANCED:
            return Setup(key, flags, revision, int.from_bytes(data[:4], "big"), data[4:])
        return Setup(key, flags, revision, data=data)

    def _without_markers(self, size, wire):
        data = b""
        while len(data) < size:
            if self.has_markers and self._position % 512 == 0:
                wire += self._exactly(4)
                self._position += 4
            wanted = size - len(data)
            piece = self._exactly(min(wanted, 512 - self._position % 512) if self.has_markers else wanted)
            self._position += len(piece)
            wire += piece
            data += piece
        return data

    def read_segment(self):
        wire = bytearray()
        size = int.from_bytes(self._without_markers(2, wire), "big")
        rest = self._without_markers(size + -(size + 2) % 4 + 4, wire)
        segment = Segment.parse(rest[:size])
        segment.pad = max(rest[size:-4], default=0)
        segment.crc_is_right = crc_field(wire[:-4]) == wire[-4:]
        segment.markers = (len(wire) - 2 - len(rest)) // 4
        self.frames += 1
        return segment

    def send(self, *frames):
        self.socket.sendall(b"".join(map(bytes, frames)))

    def tcp_segments(self):
        """How many with data have arrived: tcpi_data_segs_in."""
        info = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
        return struct.unpack_from("I", info, 152)[0]

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()
