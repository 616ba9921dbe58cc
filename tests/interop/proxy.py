"""A proxy in front of a real endpoint. Together they make a device that breaks one rule."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Callable

from interop.wire import ADVERT, MARKERS, Stream

REGION_NAMES = ("open", "read_only", "write_only", "other_pd", "revoked", "invalidatable", "atomic")
ETHERNET_MSS = 1460


class Choke(Exception):
    """The device drops the connection."""


def unchanged(frame, _):
    return [frame]


@dataclass
class Breach:
    """Each hook takes a frame and the Connection, and returns the frames to pass on."""

    hears_setup: Callable = unchanged
    says_setup: Callable = unchanged
    hears: Callable = unchanged
    says: Callable = unchanged
    heeds_mss: bool = True
    settings: dict = field(default_factory=dict)  # Of the endpoint.


@dataclass
class Region:
    base: int
    stag: int
    length: int

    @property
    def end(self):
        return self.base + self.length


class Connection:
    def __init__(self, probe, endpoint, breach):
        self.probe, self.endpoint = Stream(probe), Stream(endpoint)
        self.breach = breach
        self.regions = {}  # As the target describes them.
        self.held = []  # For a hook that keeps frames back.

    def _note_setup(self, frame):
        if frame.data.startswith(b"weft-target1") and len(frame.data) == 128:
            regions = (Region(*fields) for fields in ADVERT.iter_unpack(frame.data[16:]))
            self.regions = dict(zip(REGION_NAMES, regions))

    def _from_probe(self):
        self.endpoint.send(*self.breach.hears_setup(self.probe.read_setup(), self))
        while True:
            self.probe.socket.recv(1, socket.MSG_PEEK)  # By now it is known whether markers are on.
            self.endpoint.send(*self.breach.hears(self.probe.read_segment(), self))

    def _from_endpoint(self):
        frame = self.endpoint.read_setup()
        self._note_setup(frame)
        frames = self.breach.says_setup(frame, self)
        self.probe.has_markers = bool(frames[0].flags & MARKERS)
        self.probe.send(*frames)
        while True:
            self.probe.send(*self.breach.says(self.endpoint.read_segment(), self))

    def _pump(self, direction, sink):
        try:
            direction()
        except Choke:
            closing = [(self.probe, socket.SHUT_RDWR), (self.endpoint, socket.SHUT_RDWR)]
        except (EOFError, OSError):
            closing = [(sink, socket.SHUT_WR)]
        for stream, how in closing:
            with suppress(OSError):
                stream.socket.shutdown(how)

    def run(self):
        with self.probe.socket, self.endpoint.socket:
            other = threading.Thread(target=self._pump, args=(self._from_endpoint, self.probe), daemon=True)
            other.start()
            self._pump(self._from_probe, self.endpoint)
            other.join()


class Proxy:
    """Listens on `port`, and connects to `onward_port`: the endpoint's, or a listening probe's."""

    def __init__(self, onward_port, breach, probe_listens=False):
        self._onward_port, self._breach, self._probe_listens = onward_port, breach, probe_listens
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _connect_onward(self, accepted):
        mss = accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) if self._breach.heeds_mss else 9000
        onward = socket.socket()
        onward.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, min(mss, ETHERNET_MSS))
        if onward.connect_ex(("127.0.0.1", self._onward_port)) != 0:
            onward.close()
            return None
        return onward

    def _serve(self):
        with suppress(OSError):
            while True:
                accepted, _ = self._listener.accept()
                if not (onward := self._connect_onward(accepted)):
                    accepted.close()
                    continue
                probe, endpoint = (onward, accepted) if self._probe_listens else (accepted, onward)
                threading.Thread(target=Connection(probe, endpoint, self._breach).run, daemon=True).start()
