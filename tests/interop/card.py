"""A scripted Chelsio card, which plays rping. It follows Linux's cxgb3 and cxgb4 drivers, not measurements.

Where the driver would abort the connection, it fails the test.
"""

import select
import socket
from collections import Counter
from dataclasses import dataclass, replace

from interop.wire import (
    ADVERT, ANY_RTR, CRC, ENHANCED, LAST, MARKERS, PEER_TO_PEER, READ_REQUEST, REJECTED, REPLY_KEY,
    REQUEST_KEY, RTR_READ, RTR_WRITE, Op, Segment, Setup, Stream)

MSS = 1460
SOURCE, SINK = (0x1000, 0xA100), (0x2000_0000, 0xA200)  # Address and STag.


@dataclass(frozen=True)
class Model:
    """The module parameters, and the limit on Reads."""

    mpa_rev: int
    peer2peer: bool
    read_depth: int
    p2p_type: int = RTR_READ
    markers_enabled: bool = False
    mss: int = MSS
    largest_fpdu: int = MSS


T3 = Model(mpa_rev=1, peer2peer=False, read_depth=8)
T6 = Model(mpa_rev=2, peer2peer=True, read_depth=32)


def _socket_of(model):
    made = socket.socket()
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, model.mss)
    made.settimeout(60)
    return made


class Card:
    def __init__(self, model):
        self.model = model
        self.revisions_tried = []
        self.heard = []  # Every segment.
        self.stream = None
        self._sent = Counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.stream:
            self.stream.socket.close()

    def _say_setup(self, key, revision, word):
        flags = CRC | (MARKERS if self.model.markers_enabled else 0) | (ENHANCED if revision == 2 else 0)
        frame = bytes(Setup(key, flags, revision, word))
        for piece in (frame[:7], frame[7:]):
            self.stream.send(piece)

    def _hear_setup(self, key):
        frame = self.stream.read_setup()
        assert frame.key == key and len(bytes(frame)) - 20 < 256 and not frame.flags & MARKERS
        assert not select.select([self.stream.socket], [], [], 0)[0], "bytes trail the set-up frame"
        self.stream.has_markers = self.model.markers_enabled
        return frame

    def connect(self, port):
        """A reset of its revision 2 request makes it try revision 1. A FIN does not: that raises EOFError."""
        for revision in range(self.model.mpa_rev, 0, -1):
            self.revisions_tried.append(revision)
            self.stream = Stream(_socket_of(self.model))
            self.stream.socket.connect(("127.0.0.1", port))
            rtr = PEER_TO_PEER | self.model.p2p_type if self.model.peer2peer else 0
            try:
                self._say_setup(REQUEST_KEY, revision, rtr | self.model.read_depth * 0x1_0001)
                reply = self._hear_setup(REPLY_KEY)
                break
            except ConnectionError:
                self.stream.socket.close()
        assert reply.revision == revision and not reply.flags & REJECTED
        if revision == 2:
            assert reply.word & (PEER_TO_PEER | ANY_RTR) == rtr, "the reply must select its type alone"
            assert max(reply.ird, reply.ord) <= self.model.read_depth
        # In revision 1 too, where nobody has negotiated it.
        if self.model.peer2peer and self.model.p2p_type == RTR_WRITE:
            self.send(Op.WRITE, stag=1, offset=1)
        elif self.model.peer2peer:
            self.read_nothing(stag=1)

    def listen(self):
        listener = _socket_of(self.model)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        return listener

    def accept(self, listener):
        while True:
            self.stream = Stream(listener.accept()[0])
            request = self._hear_setup(REQUEST_KEY)
            self.revisions_tried.append(request.revision)
            if request.revision <= self.model.mpa_rev:
                break
            self.stream.reset()
        negotiated = bool(request.word & PEER_TO_PEER)
        # Offered both types, the driver would record Write and reply Read.
        assert not (request.word & RTR_READ and request.word & RTR_WRITE)
        depths = min(request.ord, self.model.read_depth) << 16 | min(request.ird, self.model.read_depth)
        self._say_setup(REPLY_KEY, request.revision, depths | (PEER_TO_PEER | RTR_READ if negotiated else 0))
        if negotiated or (self.model.peer2peer and request.revision == 1):
            assert self.serve_read(b"") == 0, "the RTR must be an empty Read"

    def send(self, opcode, payload=b"", offset=0, **fields):
        whole = Segment.of(opcode, **fields)
        if not whole.tagged:
            self._sent[whole.queue] += 1
            whole.msn = self._sent[whole.queue]
        self.stream.send(*(
            replace(whole, payload=payload[at:at + 1400], offset=offset + at,
                    control=whole.control if at + 1400 >= len(payload) else whole.control & ~LAST)
            for at in range(0, len(payload) or 1, 1400)))

    def expect(self, opcode):
        """Returns the whole message's payload."""
        payload = b""
        while True:
            self.heard.append(segment := self.stream.read_segment())
            if (segment.opcode, segment.payload, segment.stag) == (Op.WRITE, b"", 1):
                continue  # weft's nudge, when the response to its RTR is slow.
            assert segment.opcode == opcode and segment.crc_is_right
            assert len(bytes(segment)) + 4 * segment.markers <= self.model.largest_fpdu
            assert not (segment.tagged and segment.stag == 0)
            payload += segment.payload
            if segment.last:
                return payload

    def read_nothing(self, stag):
        self.send(Op.READ, READ_REQUEST.pack(stag, 1, 0, stag, 1))
        assert self.expect(Op.RESPONSE) == b""

    def serve_read(self, data):
        sink_stag, sink_offset, length, source_stag, _ = READ_REQUEST.unpack(self.expect(Op.READ))
        assert 0 not in (sink_stag, source_stag)
        self.send(Op.RESPONSE, data[:length], stag=sink_stag, offset=sink_offset)
        return length

    def ping(self, size):
        """One round as rping's client."""
        text = bytes(1 + at % 251 for at in range(size - 1)) + b"\0"
        self.send(Op.SEND, ADVERT.pack(*SOURCE, size))
        assert self.serve_read(text) == size
        self.expect(Op.SEND)
        self.send(Op.SEND, ADVERT.pack(*SINK, size))
        assert self.expect(Op.WRITE) == text
        self.expect(Op.SEND)

    def pong(self):
        """One round as rping's server."""
        address, stag, size = ADVERT.unpack(self.expect(Op.SEND))
        self.send(Op.READ, READ_REQUEST.pack(SINK[1], SINK[0], size, stag, address))
        text = self.expect(Op.RESPONSE)
        self.send(Op.SEND, bytes(16))
        address, stag, _ = ADVERT.unpack(self.expect(Op.SEND))
        self.send(Op.WRITE, text, stag=stag, offset=address)
        self.send(Op.SEND, bytes(16))

    def terminate(self, layer, kind, code):
        """The driver's Terminates quote no headers."""
        self.send(Op.TERMINATE, bytes([layer << 4 | kind, code, 0, 0]))

    def expect_fin(self):
        assert self.stream.socket.recv(1) == b""
