"""Markers and alignment on a real link, as tshark sees them, and the timing of MPA's set-up."""

import select
import socket
import time
from dataclasses import replace

import pytest

from interop.probing import start_target
from interop.wire import CRC, REPLY_KEY, REQUEST_KEY, Op, Segment, Setup, Stream
from support.capture import capture, dissect, tshark


def capture_rping(network, port, settings):
    for host in (network.a, network.b):
        host.as_root("ethtool", "-K", host.interface, "tso", "off", "gso", "off")
    rping = ["rping", "-a", network.a.address, "-p", port, "-S", 9000, "-C", 3, "-V"]
    with capture(network.a, f"tcp port {port}") as path:
        server = network.a.start(*rping, "-s", settings=settings).wait_for_listener(port)
        network.b.run(*rping, "-c", settings=settings)
        server.wait(None)
    return path


def test_tshark_accepts_our_markers(network, port):
    path = capture_rping(network, port, {"mpa.markers": True, "mpa.align": "strict"})
    packets = dissect(path, "iwarp_mpa.fpdu", ["iwarp_mpa.marker_fpduptr", "iwarp_mpa.ulpdulength"])
    fpdus = sum(len(packet["iwarp_mpa.ulpdulength"]) for packet in packets)
    pointers = [int(pointer) for packet in packets for pointer in packet["iwarp_mpa.marker_fpduptr"]]
    assert len(pointers) >= 2 * 3 * 9000 // 512 and max(pointers) > 1024
    details = tshark(path, "-O", "iwarp_mpa", "--disable-protocol", "rpcordma")
    assert details.count("Good CRC32") == fpdus >= 2 * 3 * 7
    assert "Bad CRC32" not in details and "Malformed" not in details


def test_strict_alignment_gives_each_fpdu_a_segment_of_its_own(network, port):
    # Left alone, TCP would pack two FPDUs of this size into each segment, and part of a third.
    path = capture_rping(network, port, {"mpa.align": "strict", "mpa.max_fpdu": 600})
    packets = dissect(path, "tcp.len > 0 && tcp.seq > 1", ["tcp.payload"])
    assert len(packets) >= 2 * 3 * 9000 // 600
    for packet in packets:
        payload = bytes.fromhex(packet["tcp.payload"][0])
        ulpdu = payload[2:2 + int.from_bytes(payload[:2], "big")]
        assert bytes(Segment.parse(ulpdu)) == payload


def test_a_responder_gives_up_on_half_a_request(host, port):
    target = start_target(host, port, settings={"mpa.setup_timeout": "200ms"})
    with socket.create_connection(("127.0.0.1", port), timeout=60) as caller:
        caller.sendall(REQUEST_KEY)
        with pytest.raises(ConnectionResetError):
            caller.recv(1)
    target.wait_for_output("mpa.setup_timeout")


def test_a_server_that_speaks_first_waits_and_says_why(host, port):
    target = start_target(host, port)
    with socket.create_connection(("127.0.0.1", port)) as caller:
        stream = Stream(caller)
        stream.send(Setup(REQUEST_KEY, CRC, 1, data=b"weft-target1\x03"))  # The script that speaks first.
        stream.read_setup()
        target.wait_for_output("peer-to-peer mode")
        assert stream.tcp_segments() == 1
        stream.send(Segment.of(Op.WRITE, stag=1))
        assert stream.read_segment().opcode == Op.SEND
    assert target.stderr.count("peer-to-peer mode") == 1


def test_a_server_that_posts_just_before_its_client_speaks_is_not_warned(host, port):
    target = start_target(host, port)
    with socket.create_connection(("127.0.0.1", port)) as caller:
        stream = Stream(caller)
        stream.send(Setup(REQUEST_KEY, CRC, 1, data=b"weft-target1\x03"))
        stream.read_setup()
        stream.send(Segment.of(Op.WRITE, stag=1))
        assert stream.read_segment().opcode == Op.SEND
    assert "peer-to-peer mode" not in target.stderr


def accept_request(listener):
    """Grants the request as it stands."""
    stream = Stream(listener.accept()[0])
    stream.send(replace(stream.read_setup(), key=REPLY_KEY))
    return stream


def test_an_rtr_that_is_overlooked_is_followed_by_an_empty_write(host, port):
    with socket.create_server(("127.0.0.1", port)) as listener:
        host.start("rping", "-c", "-a", "127.0.0.1", "-p", port)
        stream = accept_request(listener)
    with stream.socket:
        rtr, *others = (stream.read_segment() for _ in range(3))
    assert rtr.opcode == Op.READ and Segment.of(Op.WRITE, stag=1) in others


def test_an_initiator_can_be_made_to_wait_before_its_first_fpdu(host, port):
    with socket.create_server(("127.0.0.1", port)) as listener:
        host.start("rping", "-c", "-a", "127.0.0.1", "-p", port, settings={"mpa.settle": "300ms"})
        select.select([listener], [], [], 60)
        before_the_reply = time.monotonic()
        stream = accept_request(listener)
    with stream.socket:
        assert stream.read_segment().opcode == Op.READ
    assert time.monotonic() - before_the_reply >= 0.3
