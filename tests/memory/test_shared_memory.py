"""When transport=auto takes shared memory, and what a peer there can and cannot do."""

import json
import os
import random
import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from harness import perftest
from harness.ports import free_port
from support.capture import capture, dissect
from support.flow import Flow
from support.node import Node
from support.paths import resident_in_rings
from support.roce import on_roce
from support.stage import USER_ID

MIB = 2**20


@pytest.fixture(params=["iwarp", "roce"])
def place(request, network):
    """A host where nobody else captures."""
    return on_roce(network.a) if request.param == "roce" else network.a


def start_node(place, port, size=4096, prefix=(), **how):
    command = [*prefix, place.build / "tools/soak/soak_node", "127.0.0.1", port, size]
    return Node(place.start(*command, **how))


def connect(server, client, count=1):
    server.ask("listen")
    assert client.ask(f"open {count}")["established"] == count
    assert client.ask("move 4")["rounds"] == 4 * count


def stat(place, node):
    return json.loads(place.command("stat", "--json", node.process.pid, user=0).stdout)


def paths(place, node):
    return [qp["path"] for qp in stat(place, node)["qps"]]


def rings(node):
    """The address ranges of a process's rings."""
    maps = Path(f"/proc/{node.pid}/maps").read_text()
    return [(int(start, 16), int(end, 16)) for start, end in re.findall(r"(\w+)-(\w+) .*weft-ring", maps)]


@pytest.mark.parametrize("transports, path", [
    (("auto", "auto"), "memory"), (("auto", "sockets"), "wire"), (("sockets", "auto"), "wire")])
def test_both_ends_must_want_it(place, port, transports, path):
    ends = [start_node(place, port, settings={"transport": each}) for each in transports]
    connect(*ends)
    for end in ends:
        assert paths(place, end) == [path]
        assert (stat(place, end)["device"]["memory_bytes_sent"] > 0) == (path == "memory")
    assert re.search(rf"RTS +\S+ +{path} ", place.command("stat", ends[0].process.pid).stdout)


def test_a_peer_that_connects_its_qp_late_is_still_reached_in_memory(network):
    early, late = (Flow(network.a, timeout=16, retries=7, settings={"protocol": "auto"}) for _ in range(2))
    early.ask("connect", late.address, *late.grant, *late.numbers)
    early.ask("write", 1, 64)
    late.ask("connect", early.address, *early.grant, *early.numbers)
    assert early.ask("await", 1) == "ok"
    early.ask("write", 1, 64)
    assert early.ask("await", 1) == "ok"
    assert paths(network.a, early) == ["memory"]


def test_another_user_is_reached_on_the_wire(network, port):
    server, client = start_node(network.a, port), start_node(network.a, port, user=USER_ID - 1)
    connect(server, client)
    assert paths(network.a, server) == paths(network.a, client) == ["wire"]


@pytest.mark.parametrize("interface", ["lo", "any"])
def test_a_capture_sends_new_connections_to_the_wire_while_it_lasts(place, port, interface):
    server, client = start_node(place, port), start_node(place, port)
    tcpdump = place.spawn("tcpdump", "-n", "-i", interface, "-w", "-", "port", 9, user=0)
    tcpdump.wait_for_output("listening on")
    connect(server, client)
    assert paths(place, client) == ["wire"]
    assert "capture is open" in place.command("doctor").stdout
    tcpdump.kill()
    client.ask("open 1")
    assert paths(place, client)[1] == "memory"
    assert client.ask("move 4")["broken"] == 0


def test_tcpdump_sees_the_messages(host, port):
    with capture(host, f"port {port}") as file:
        rping = ["-a", "127.0.0.1", "-p", port, "-C", 3]
        host.run_pair(["rping", "-s", *rping], ["rping", "-c", *rping], port)
    assert len(dissect(file, "iwarp_rdma.opcode == 0", ["frame.number"])) == 3


def test_where_no_ring_can_be_made_the_wire_serves_and_the_doctor_says_why(place, port):
    small_files = ["prlimit", "--fsize=100000"]
    server, client = start_node(place, port), start_node(place, port, prefix=small_files)
    connect(server, client)
    assert paths(place, client) == ["wire"]
    assert "raise `ulimit -f`" in place.spawn(*small_files, place.weft, "doctor").wait().stdout


def test_a_process_with_no_low_descriptor_left_still_maps_rings(place, port):
    server, client = start_node(place, port), start_node(place, port)
    server.ask("listen")
    client.ask("open 1")
    place.spawn("prlimit", "--pid", server.process.pid, "--nofile=3:").wait()
    late = start_node(place, port)
    late.ask("open 1")
    assert late.ask("move 20")["rounds"] == 20
    assert len(rings(late.process)) == 2 and paths(place, late) == ["memory"]


def test_no_system_call_is_made_for_a_message_while_both_ends_poll(place, port):
    counts = place.scratch / "calls"
    sockets = "sendto,sendmsg,sendmmsg,recvfrom,recvmsg,recvmmsg"
    server, client = perftest.commands("ib_send_lat", ["-n", 200_000], port)
    place.run_pair(server, ["strace", "-fc", "--seccomp-bpf", "-e", sockets, "-o", counts, *client], port,
                   settings={"mpa.redial": "1min"})
    # A poller that loses its core for a millisecond is woken by the peer until it has earned the lease again.
    assert int(re.search(r"(?m)^100\.00 +\S+ +\S+ +(\d+)", counts.read_text())[1]) < 50_000


def test_a_killed_peer_is_noticed_and_leaves_nothing(place, port):
    server, client = start_node(place, port), start_node(place, port)
    connect(server, client)
    files = set(os.listdir("/dev/shm"))
    assert len(rings(server.process)) == 2
    client.process.kill()
    server.await_report(lambda report: report["ended"] == 1, "noticing the end")
    server.process.wait_until(lambda: not rings(server.process), "unmapping the rings")
    assert set(os.listdir("/dev/shm")) == files


def test_a_stopped_peer_holds_back_nobody_else(place, port):
    server = start_node(place, port, MIB)
    server.ask("listen")
    stopped, other = start_node(place, port, MIB), start_node(place, port, MIB)
    stopped.ask(f"dial {10**15}")
    server.await_report(lambda report: report["rounds"] > 4, "moving data")
    stopped.process.send_signal(signal.SIGSTOP)
    other.ask("open 1")
    assert other.ask("move 50")["rounds"] == 50
    stopped.process.send_signal(signal.SIGCONT)
    rounds = stopped.ask("report")["rounds"]
    assert stopped.await_report(lambda report: report["rounds"] > rounds + 4, "going on")["broken"] == 0


def test_connections_add_no_rings(place, port):
    server, client = start_node(place, port), start_node(place, port)
    connect(server, client, 1000)
    assert set(paths(place, client)) == {"memory"}
    assert client.ask("report")["descriptors"] < 1100
    if "protocol" not in place.settings:
        assert len({qp["peer"] for qp in stat(place, server)["qps"]}) == 1000
    assert stat(place, client)["device"]["wire_bytes_sent"] <= 1000 * 300  # RoCE's connection requests.
    assert 0 < resident_in_rings(client.process) <= MIB + MIB // 8


@pytest.mark.parametrize("verb, size", [("write", 64), ("write", 5000), ("read", 64), ("send", 100)])
def test_a_peer_that_scribbles_in_the_rings_crashes_neither_end(place, verb, size):
    """The writes land while both ends run, so they also change fields between a check and a use."""
    chance = random.Random(size)
    for _ in range(3):
        port = free_port()
        server, client = perftest.commands(f"ib_{verb}_bw", ["-s", size, "-D", 10], port)
        settings = {"mpa.redial": "1min", "log": "off"}
        ends = [place.start(*server, settings=settings).wait_for_listener(port),
                place.start(*client, settings=settings)]
        ends[1].wait_until(lambda: resident_in_rings(ends[1]) > MIB // 2, "filling a ring")
        ranges = rings(ends[1])
        with open(f"/proc/{ends[1].pid}/mem", "wb", buffering=0) as memory, suppress(OSError):
            for _ in range(20_000):
                # Headers stand near the starts of lines.
                address = chance.randrange(*chance.choice(ranges), 64) + chance.randrange(40)
                os.pwrite(memory.fileno(), chance.randbytes(chance.choice([1, 1, 2, 8])), address)
        for end in ends:
            end.kill()
            assert end.status >= 0 or end.status == -signal.SIGKILL, end.describe()
