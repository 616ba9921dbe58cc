"""Reads a trace three ways: as docs/decode.md describes it, with tshark, and with `weft decode`."""

import json
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness.process import Process
from support.capture import dissect
from support.host import Host

PINGS = 5

_PACKET_BLOCK = 6
_IWARP_OPS = {0: "write", 1: "read-request", 2: "read-response", 3: "send", 7: "terminate"}
_ROCE_OPS = {
    **dict.fromkeys(range(0, 6), "send"), **dict.fromkeys(range(6, 12), "write"), 12: "read-request",
    **dict.fromkeys(range(13, 17), "read-response"), 17: "ack"}
_CM_OPS = dict(enumerate(
    ["cm-request", "cm-wait", "cm-reject", "cm-reply", "cm-ready", "cm-disconnect-request",
     "cm-disconnect-reply"], start=0x10))


@dataclass
class Record:
    frame: int
    data: bytes
    length: int  # Before the snap length cut it.

    @property
    def kind(self) -> str:
        assert self.data[:5] == b"\x02weft"
        return ("event", "sent", "received")[self.data[5]]

    @property
    def cause(self) -> int:
        return int.from_bytes(self.data[7:12], "big")

    @property
    def name(self) -> str:
        """An event's, or nothing."""
        return self.data[42:].decode().split()[1] if self.kind == "event" else ""

    @property
    def fields(self) -> dict[str, str]:
        return dict(word.split("=", 1) for word in self.data[42:].decode().split()[2:])


def records(path: Path, mend: bool = False) -> list[Record]:
    """With `mend`, removes the part of a block that a kill within a write may have left."""
    content = path.read_bytes()
    found: list[Record] = []
    offset = 0
    while offset + 8 <= len(content):
        kind, size = struct.unpack_from("=II", content, offset)
        if offset + size > len(content):
            break
        assert struct.unpack_from("=I", content, offset + size - 4) == (size,)
        if kind == _PACKET_BLOCK:
            kept, length = struct.unpack_from("=II", content, offset + 20)
            found.append(Record(len(found) + 1, content[offset + 28:offset + 28 + kept], length))
        offset += size
    if offset != len(content):
        assert mend, f"{path} ends within a block"
        path.write_bytes(content[:offset])
    return found


def events(path: Path, name: str) -> list[dict[str, str]]:
    return [record.fields for record in records(path) if record.name == name]


def tshark_options(path: Path) -> list[str]:
    port = records(path)[0].fields.get("udp_port", "4791")
    # These two would take the payload of a Send for their own.
    return ["-o", f"infiniband.rroce.port:{port}",
            "--disable-protocol=rpcordma", "--disable-protocol=smb_direct"]


def messages_by_tshark(path: Path) -> list[tuple[int, str, str]]:
    """The frame, the source and the operation of each set-up frame, FPDU or RoCE packet."""
    wanted = ["frame.number", "ip.src", "tcp.srcport", "udp.srcport", "iwarp_mpa.key.req",
              "iwarp_mpa.key.rep", "iwarp_rdma.opcode", "infiniband.bth.opcode", "infiniband.aeth.syndrome",
              "infiniband.mad.attributeid"]
    messages = []
    for packet in dissect(path, "iwarp_mpa || infiniband", wanted, *tshark_options(path)):
        frame, address, tcp_port, udp_port, request, reply, rdmap, bth, syndrome, attribute = packet.values()
        if request or reply:
            op = "mpa-request" if request else "mpa-reply"
        elif attribute:
            op = _CM_OPS[int(attribute[0], 0)]
        else:
            (opcode,) = rdmap or bth
            op = (_IWARP_OPS if rdmap else _ROCE_OPS)[int(opcode, 0)]
            op = "nak" if op == "ack" and int(syndrome[0], 0) >> 5 != 0 else op
        messages.append((int(frame[0]), f"{address[0]}:{(tcp_port or udp_port)[0]}", op))
    return messages


def messages_by_decode(host: Host, path: Path) -> list[tuple[int, str, str]]:
    """The same. Every CRC must be right, and no rule broken."""
    lines = [json.loads(line) for line in host.command("decode", "--json", path).stdout.splitlines()]
    messages = [line for line in lines if line["type"] == "message"]
    assert {line["crc"] for line in messages if not line["op"].startswith("mpa-")} == {"ok"}
    assert not [found for line in messages for found in line["findings"] if found["severity"] == "error"]
    return [(line["frame"], line["src"], line["op"]) for line in messages]


def _start_rping(server: Host, client: Host, port: int, **more: object) -> tuple[Process, Process]:
    rping = ["rping", "-a", server.address, "-p", port, "-C", 20 if more else PINGS, "-S", 1000, "-V"]
    listener = server.start(*rping, "-s", settings={"trace.file": "server.pcapng", **more})
    if server.settings.get("transport") == "dpdk":
        listener.wait_for_output("listening on")
    else:
        listener.wait_for_listener(port)
    return listener, client.start(*rping, "-c", settings={"trace.file": "client.pcapng"})


def check_traces_of_rping(server: Host, client: Host, port: int, killed: bool) -> None:
    """Both sides' traces hold all of `PINGS` pings, and read the same to tshark and to `weft decode`."""
    # The server sends four messages a ping. With the next held back, there is a known point to kill at.
    stall = {"fault.delay": 4 * PINGS + 1, "fault.delay_time": "1h"} if killed else {}
    sides = _start_rping(server, client, port, **stall)
    if killed:
        sides[0].wait_for_output("fault.delay strikes")
    for side in sides:
        side.kill() if killed else side.wait()
    assert sides[0].status == (-9 if killed else 0)

    for name in ("server.pcapng", "client.pcapng"):
        path = server.scratch / name
        start = records(path, mend=killed)[0].fields
        assert start["transport"] == server.settings.get("transport", "auto")
        messages = messages_by_tshark(path)
        assert messages_by_decode(server, path) == messages
        counts = Counter(op for _, _, op in messages)
        wanted = {"send": 4 * PINGS + killed, "write": PINGS, "read-request": PINGS, "read-response": PINGS}
        if start["protocol"] != "roce":  # One more Read says that the client is ready to receive.
            setting_up = ["mpa-request", "mpa-reply", "read-request", "read-response"]
            assert counts == Counter(wanted) + Counter(setting_up)
        else:  # Any packet may have been sent twice.
            assert counts >= Counter(wanted) + Counter(["cm-request", "cm-reply", "cm-ready", "ack"])
