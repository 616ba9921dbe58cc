"""No peer can make weft hold more than a stated amount, or hold up another connection."""

import resource
import select
import socket
import struct
from contextlib import ExitStack

import pytest

from interop.wire import CRC, READ_REQUEST, REJECTED, REQUEST_KEY, Op, Segment, Setup, Stream
from support.roce import counters, on_roce

REQUEST = bytes(Setup(REQUEST_KEY, CRC, revision=1))
MOST_HALF_OPEN = 4096
LEAST_BACKLOG = 1024
PATIENT = {"mpa.setup_timeout": "10min"}


@pytest.fixture
def call(host, port):
    """Opens a TCP connection to the test's server, which is reset at the end and so leaves no TIME-WAIT."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with ExitStack() as cleanup:
        def connect():
            connected = cleanup.enter_context(socket.create_connection((host.address, port), timeout=60))
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return connected
        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def serves_a_client(node, host):
    report = node(host).ask("cycle 20")
    return report["rounds"] == 20 and report["broken"] == 0


def test_the_oldest_half_open_connection_gives_way(host, node, call):
    server = node(host, settings=PATIENT)
    idle = server.ask("listen")
    silent = [call() for _ in range(MOST_HALF_OPEN + 100)]
    for oldest in silent[:100]:
        with pytest.raises(ConnectionResetError):
            oldest.recv(1)
    most = idle["descriptors"] + MOST_HALF_OPEN
    full = server.await_report(lambda now: now["descriptors"] == most, "filling")
    assert full["heap"] - idle["heap"] < MOST_HALF_OPEN * 2048
    assert serves_a_client(node, host)
    assert server.process.stderr.count("turned away") in (100, 101)  # 100 a minute.


def test_a_request_that_dribbles_in_is_given_up(host, node, call):
    server = node(host, settings={"mpa.setup_timeout": "300ms"})
    server.ask("listen")
    caller = call()
    with pytest.raises(ConnectionError):
        for byte in bytes(Setup(REQUEST_KEY, CRC, revision=1, data=bytes(500))):
            caller.send(bytes([byte]))
            if select.select([caller], [], [], 0.1)[0]:
                caller.recv(1)
    assert "no MPA request came within mpa.setup_timeout" in server.process.stderr


def test_requests_beyond_the_backlog_are_rejected(host, start_scenario, call):
    server = start_scenario(host, "no_answer").wait_for_output("listening")
    callers = [call() for _ in range(LEAST_BACKLOG + 10)]
    answers = select.poll()
    for caller in callers:
        caller.sendall(REQUEST)
        answers.register(caller, select.POLLIN)
    server.wait_until(lambda: len(answers.poll(0)) >= 10, "rejecting")
    answered = {fd for fd, _ in answers.poll(0)}
    flags = [Stream(caller).read_setup().flags for caller in callers if caller.fileno() in answered]
    assert [flag & REJECTED for flag in flags] == [REJECTED] * 10
    assert server.stderr.count(f"{LEAST_BACKLOG} requests wait unread") == 1


def test_peers_that_stall_dribble_or_never_read_cost_only_their_own_connections(host, node, call):
    size = 16 << 20
    server = node(host, size=size)
    server.ask("listen")
    streams = [Stream(call()) for _ in range(3)]
    for stream in streams:
        stream.send(REQUEST)
    grants = [struct.unpack_from("=QI", stream.read_setup().data) for stream in streams]
    before = server.ask("report")

    stalling, dribbling, deaf = streams
    stalling.send(bytes(Segment.of(Op.WRITE, bytes(60000), offset=grants[0][0], stag=grants[0][1]))[:-1])
    read = READ_REQUEST.pack(1, 0, size, grants[2][1], grants[2][0])
    deaf.send(*(Segment.of(Op.READ, read, msn=msn) for msn in range(1, 5)))
    client = node(host)
    read = READ_REQUEST.pack(1, 0, 8, grants[1][1], grants[1][0])
    for count, byte in enumerate(bytes(Segment.of(Op.READ, read, msn=1)), 1):
        dribbling.send(bytes([byte]))
        assert client.ask("cycle 1")["rounds"] == count
    assert dribbling.read_segment().payload == bytes(8)

    after = server.await_report(lambda now: now["unsettled"] == 3, "closing the client's connections")
    assert after["broken"] == 0 and after["heap"] - before["heap"] < 2 << 20


@pytest.mark.parametrize("level, lines", [("warn", 100), ("info", 1000)])
def test_each_message_has_an_allowance(host, scenario, level, lines):
    log = scenario(host, "flood_the_log", settings={"log": level}).stderr
    assert log.count("a CQ needs at least 1 entry") == lines
    assert ("no more of these" in log) == (level == "warn") and "comp_vector is 7" in log


def test_a_standard_error_that_nobody_reads_stops_nothing(host, scenario):
    log = scenario(host, "log_to_full_pipe").stdout
    assert "3 lines were dropped" in log and "comp_vector is 7" in log


def test_a_client_outlasts_the_ports_that_time_wait_holds(network, node):
    network.b.as_root("sh", "-c", "echo 40000 40049 > /proc/sys/net/ipv4/ip_local_port_range")
    node(network.a).ask("listen")
    report = node(network.b, server=network.a).ask("cycle 400")
    assert (report["rounds"], report["broken"]) == (400, 0)


def test_a_crowd_of_roce_qps_shares_one_window(network, node):
    """Left to themselves, they overflow this queue together, and repeat each packet five times."""
    a, b = on_roce(network.a), on_roce(network.b, log="info")
    server, client = node(a, size=64), node(b, server=a, size=64)
    server.ask("listen")
    assert client.ask("open 4000")["established"] == 4000
    b.as_root(*f"tc qdisc add dev {b.interface} root tbf rate 20mbit burst 16kb limit 128kb".split())
    report = client.ask("move 1")
    assert (report["rounds"], report["broken"]) == (4000, 0)
    packets = 3 * 4000
    assert counters(client.process.wait().stderr).get("retransmission", 0) < 3 * packets
