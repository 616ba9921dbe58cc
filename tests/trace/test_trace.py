"""What a trace holds."""

import json
import socket
import struct
from pathlib import Path

import pytest

from interop.probing import PATIENT, other_than, report_of, start_probe, start_target
from support.capture import dissect, tshark
from support.roce import icrc, on_roce
from support.trace import (
    check_traces_of_rping, events, messages_by_decode, messages_by_tshark, records, tshark_options)

SAMPLES = Path(__file__).parent / "samples"
BOTH_WRAPPERS = {"trace.file": "t.pcapng", "fault.drop": 1 << 60}
EVERY_KIND = "recv:3 send:100 quiet:200000 read:70000 immediate:300 add send:0 write:0 client:6 server:3"


def trace_of(host, talker, steps, **settings):
    host.run(talker, *steps.split(), settings={"trace.file": "t.pcapng", **settings})
    return host.scratch / "t.pcapng"


@pytest.mark.parametrize("killed", [False, True], ids=["finished", "killed"])
def test_tshark_and_decode_read_the_same_rping(either, port, killed):
    check_traces_of_rping(either, either, port, killed)


@pytest.mark.parametrize("connect", ["connect", "connect6"])
def test_wireshark_finds_no_fault_and_shows_the_events(either, talker, connect):
    path = trace_of(either, talker, f"{connect} {EVERY_KIND}")
    checks = [f"-o{layer}.check_checksum:TRUE" for layer in ("ip", "tcp", "udp")]
    statuses = [f"{layer}.checksum.status" for layer in ("ip", "tcp", "udp")]
    frames = dissect(path, "frame", ["syslog.msg", "frame.comment", "tcp.analysis.flags", *statuses],
                     *checks, *tshark_options(path))
    for record, frame in zip(records(path), frames, strict=True):
        assert ",".join(frame["syslog.msg"]) == (record.data[47:].decode() if record.name else "")
        assert frame["frame.comment"] == ([f"Caused by frame {record.cause}"] if record.cause else [])
        assert frame["tcp.analysis.flags"] == []
        assert {status for field in statuses for status in frame[field]} == {"1"}


def test_the_file_says_that_its_headers_are_made_up(host, talker):
    path = trace_of(host, talker, "register")
    assert "headers are made up" in host.spawn("capinfos", "-k", path).wait().stdout
    start, register, deregister = records(path)
    assert start.fields.items() >= {"version": "1", "program": "talker", "headers": "made-up"}.items()
    assert register.name == "register" and register.fields.items() >= {("length", "4096"), ("access", "none")}
    assert (deregister.name, deregister.fields["key"]) == ("deregister", register.fields["key"])


def payload_size(record, markers):
    """Of a request's packet over IPv4."""
    if record.data[23] == socket.IPPROTO_TCP:
        fpdu = record.data[54:]
        if markers and fpdu[:4] == bytes(4):
            fpdu = fpdu[4:]
        length, control, opcode = struct.unpack_from("!HBB", fpdu)
        return length - (14 if control & 0x80 else 18) if opcode & 15 in (0, 3) else 0
    opcode, flags = record.data[42:44]
    extensions = {6: 16, 9: 4, 10: 16, 11: 20, 100: 8}.get(opcode, 0)
    return 0 if opcode in (12, 20) else len(record.data) - 58 - extensions - (flags >> 4 & 3)


def bytes_caused(trace, post, markers=False):
    packets = [record for record in trace if record.kind == "sent" and record.cause == post.frame]
    assert packets and packets[0].frame > post.frame
    # RoCE may send a packet again, with the same PSN.
    distinct = {record.data[51:54] if record.data[23] == socket.IPPROTO_UDP else record.frame: record
                for record in packets}
    return sum(payload_size(record, markers) for record in distinct.values())


def check_ties(path, markers=False):
    trace = records(path)
    posts = [record for record in trace if record.name == "post-send"]
    assert [(post.fields["op"], bytes_caused(trace, post, markers)) for post in posts] == [
        ("send", 100), ("write", 200_000), ("read", 0), ("write", 300), ("fetch-add", 0),
        ("send", 0), ("write", 0)]

    completions = [record for record in trace if record.name == "completion"]
    assert {record.fields["status"] for record in completions} == {"success"}
    sent = [record.fields for record in completions if record.fields["op"] != "recv"]
    assert [(int(done["post"]), done["wr_id"]) for done in sent] == [
        (post.frame, post.fields["wr_id"]) for post in posts if post.fields["signaled"] == "1"]
    # From a receive's completion to the packet that filled it, and on to the peer's post.
    received = [record for record in completions if record.fields["op"] == "recv"]
    assert [trace[record.cause - 1].cause for record in received] == [posts[i].frame for i in (0, 3, 5)]


def test_events_are_tied_to_their_packets(either, talker):
    path = trace_of(either, talker, f"connect {EVERY_KIND}")
    check_ties(path)
    assert not [record for record in records(path) if record.kind == "received" and record.length > 58]
    one, other = events(path, "connect")
    assert (one["local"], one["remote"]) == (other["remote"], other["local"]) and one["qp"] != other["qp"]
    ready = {state["qp"] for state in events(path, "state") if state["to"] == "RTS"}
    assert ready == {one["qp"], other["qp"]}
    assert [receive["wr_id"] for receive in events(path, "post-recv")] == ["0x1", "0x2", "0x3"]


def test_ties_hold_with_markers_and_small_fpdus(host, talker):
    path = trace_of(host, talker, f"connect {EVERY_KIND}", **{"mpa.markers": True, "mpa.max_fpdu": 700})
    check_ties(path, markers=True)


def test_ties_hold_when_the_send_queue_and_the_psn_wrap(host, talker):
    sizes = range(1, 601)
    steps = " ".join(f"send:{size} client:1" for size in sizes)
    trace = records(trace_of(on_roce(host), talker, f"datagrams {steps}"))
    assert [bytes_caused(trace, record) for record in trace if record.name == "post-send"] == list(sizes)


@pytest.mark.parametrize("markers", [False, True], ids=["plain", "markers"])
def test_what_one_side_sent_the_other_received_frame_by_frame(host, port, markers):
    rping = ["rping", "-a", host.address, "-p", port, "-C", 4, "-S", 65_000, "-V"]
    server, client = host.run_pair([*rping, "-s"], [*rping, "-c"], port,
                                   settings={"trace.file": "%p.pcapng", "mpa.markers": markers})

    def frames(side, kind):
        trace = records(host.scratch / f"{side.pid}.pcapng")
        return [record.data[54:] for record in trace if record.kind == kind and record.data[47] == 0x18]

    assert frames(server, "sent") == frames(client, "received")
    assert frames(client, "sent") == frames(server, "received")
    assert sum(map(len, frames(client, "sent"))) > 4 * 65_000


def test_the_icrcs_of_received_trains_are_right(host, port):
    rping = ["rping", "-a", host.address, "-p", port, "-C", 2, "-S", 60_000]
    server, _ = on_roce(host, **{"trace.file": "%p"}).run_pair([*rping, "-s"], [*rping, "-c"], port)
    packets = [record.data[14:] for record in records(host.scratch / str(server.pid)) if not record.name]
    assert len(packets) > 60 and all(icrc(packet[:-4]) == packet[-4:] for packet in packets)


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.0\r\n\r\n", b"MPA ID Req Fr"], ids=["foreign", "unfinished"])
def test_bytes_that_make_no_frame_are_recorded_too(host, port, sent):
    server = host.start("rping", "-s", "-a", host.address, "-p", port, settings={"trace.file": "t.pcapng"})
    server.wait_for_listener(port)
    with socket.create_connection((host.address, port)) as caller:
        caller.sendall(sent)
    server.wait_until(lambda: sent in (host.scratch / "t.pcapng").read_bytes(), "recording them")


@pytest.mark.parametrize("markers", [False, True], ids=["plain", "markers"])
def test_a_peer_that_breaks_rules_gets_the_same_answers_through_the_wrappers(host, port, markers):
    start_target(host, port, settings={**BOTH_WRAPPERS, "mpa.markers": markers})
    probe = start_probe(host, f"127.0.0.1:{port}", *PATIENT, "--settle", "0ms", "--faults")
    report = report_of(probe, status=0)
    assert other_than(report, "pass").keys() == {
        "mpa.crc-off", *(["mpa.pad-ignored"] if markers else ["mpa.markers-received", "mpa.bad-marker"])}
    assert {event["event"] for event in events(host.scratch / "t.pcapng", "async")} == {
        "qp_fatal", "qp_req_err", "qp_access_err"}


def test_datagrams_that_are_not_roce_are_recorded_and_do_no_harm(host, talker):
    roce = on_roce(host)
    steps = "connect states pause write:8 client:1".split()
    program = roce.start(talker, *steps, settings=BOTH_WRAPPERS)
    program.wait_for_output("RTS")
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        for size in (0, 1, 3, 15, 16, 17, 64, 4500):  # Byte 5 steers a datagram to the port's first process.
            stranger.sendto(b"\x01" * size, (host.address, roce.settings["roce.udp_port"]))
    assert program.wait().stdout.endswith("client 1: success\n")
    received = [record for record in records(host.scratch / "t.pcapng") if record.kind == "received"]
    assert {record.length - 42 for record in received} >= {16, 17, 64}


def test_a_refused_connection_shows_as_a_reset(host, port):
    host.run("rping", "-c", "-a", host.address, "-p", port, status=None,
             settings={"trace.file": "t.pcapng", "mpa.redial": "0ms", "port_mapper.query": "never"})
    flags = tshark(host.scratch / "t.pcapng", "-Ytcp", "-Tfields", "-etcp.flags")
    assert flags.split() == ["0x0002", "0x0014"]


def test_the_snap_length_keeps_every_header_and_event(either, talker):
    path = trace_of(either, talker, f"connect {EVERY_KIND}", **{"trace.snap_length": 128})
    trace = records(path)
    assert max(record.length for record in trace) > 4096
    assert max(len(record.data) for record in trace if record.name) > 128
    for record in trace:
        assert len(record.data) == (record.length if record.name else min(record.length, 128))
    decoded = either.command("decode", path).stdout
    assert "Write" in decoded and "Read Response" in decoded


@pytest.mark.parametrize("protocol, ops", [
    ("iwarp", "mpa-request mpa-reply read-request read-response send write read-request read-response"),
    ("roce", "cm-request cm-reply cm-ready send ack write ack read-request read-response "
             "cm-disconnect-request cm-disconnect-request")])
def test_a_trace_of_version_1_can_still_be_read(host, protocol, ops):
    """The samples stand for files that users have kept, so they are never written anew."""
    path = host.scratch / "sample.pcapng"
    path.write_bytes((SAMPLES / f"version-1-{protocol}.pcapng").read_bytes())
    messages = messages_by_decode(host, path)
    assert [op for _, _, op in messages] == ops.split()
    assert messages == messages_by_tshark(path)
    decoded = [json.loads(line) for line in host.command("decode", "--json", path).stdout.splitlines()]
    (post, *_), (send,) = ([line for line in decoded if line["op"] == op] for op in ("post-send", "send"))
    assert send["post"] == post["frame"]
    assert send["frame"] in [line.get("packet") for line in decoded if line["op"] == "completion"]
