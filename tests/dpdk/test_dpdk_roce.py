"""RoCE over DPDK: with itself over shared memory, and with RoCE over the kernel's sockets."""

import json
import signal
from pathlib import Path

import pytest

from harness import perftest
from support.capture import dissect
from support.flow import RETRIES_EXCEEDED, check_last_ack, check_troubled_qps, pair


def start(host, command):
    user = {"user": 0} if "af_packet" in host.settings.get("dpdk.device", "") else {}
    return host.start(*command, settings={"protocol": "roce", "log": "info"}, **user)


def run_between(server_host, client_host, server, client):
    listener = start(server_host, server).wait_for_output("listening on")
    output = start(client_host, client).wait().stdout
    listener.wait()
    return output


def check_rping(server_host, client_host, port):
    rping = ["rping", "-a", server_host.address, "-p", port, "-C", 20, "-S", 9000, "-V"]
    assert "rdma-ping-19" in run_between(server_host, client_host, [*rping, "-s"], [*rping, "-c", "-v"])


def test_rping_over_memif(memif, port):
    check_rping(*memif, port)


@pytest.mark.parametrize("dpdk_serves", [True, False], ids=["dpdk-serves", "sockets-serve"])
def test_rping_and_perftest_between_dpdk_and_sockets(wire, port, dpdk_serves):
    wire.b.as_root("ethtool", "-K", "veth0", "tx-udp-segmentation", "off")
    hosts = (wire.a, wire.b) if dpdk_serves else (wire.b, wire.a)
    check_rping(*hosts, port)
    for program in ("ib_write_bw", "ib_read_bw") if dpdk_serves else ("ib_send_bw", "ib_atomic_bw"):
        output = run_between(*hosts, *perftest.commands(program, ["-n", 100], port, hosts[0].address))
        assert [row["iterations"] for row in perftest.results(output)] == [100]


def test_the_host_of_a_killed_peer_on_sockets_reports_it(wire, port):
    command = [wire.a.build / "tools/soak/soak_node", wire.b.address, port, 64]
    for host in (wire.a, wire.b):
        host.settings["roce.keepalive"] = "24h"
    bystander = start(wire.b, [*command[:2], port + 1, 64])
    server = start(wire.b, command)
    for listener in (bystander, server):
        listener.send_line("listen")
        listener.wait_for_output("}\n")
    client = start(wire.a, command)
    client.send_line("open 1")
    client.wait_for_output('"established": 1')
    server.kill()
    client.wait_for_output("ended without disconnecting")


def test_packets_carry_the_paths_hop_limit(memif, port):
    """ibv_rc_pingpong asks for 1, and a trace records the TTL that arrived."""
    pingpong = ["ibv_rc_pingpong", "-p", port, "-g", 0, "-n", 5, "-e"]
    server = memif[0].start(*pingpong, settings={"protocol": "roce", "trace.file": "server.pcapng"})
    server.wait_for_listener(port)
    start(memif[1], [*pingpong, "127.0.0.1"]).wait()
    server.wait()
    arrived = dissect(memif[0].scratch / "server.pcapng", f"ip.src == {memif[1].address}", ["ip.ttl"])
    assert {packet["ip.ttl"][0] for packet in arrived} == {"1"}


def test_exit_waits_until_a_slow_memif_peer_has_read_the_last_packets(memif, port):
    """With no keepalive, only the client's disconnect can tell the server."""
    command = [memif[0].build / "tools/soak/soak_node", memif[0].address, port, 64]
    settings = {"protocol": "roce", "roce.keepalive": "0ms"}
    server = memif[0].start(*command, settings=settings)
    server.send_line("listen")
    server.wait_for_output("}\n")
    client = memif[1].start(*command, settings=settings)
    client.send_line("open 1")
    client.wait_for_output("}\n")
    server.send_signal(signal.SIGSTOP)
    threads = list(Path(f"/proc/{server.pid}/task").glob("*/status"))
    server.wait_until(lambda: all("State:\tT" in each.read_text() for each in threads), "stopping")
    client.close_input()
    assert not client.has_exited(within=0.5)
    server.send_signal(signal.SIGCONT)
    client.wait()
    server.send_line("settle")
    server.wait_until(lambda: server.stdout.count("}\n") == 2, "being told", timeout=30)
    assert json.loads(server.stdout.splitlines()[-1])["ended"] == 1


@pytest.mark.parametrize("operation, how", [("send", "kill"), ("write", "_exit"), ("send", "exec")])
def test_a_receiver_that_leaves_at_once_has_acknowledged(wire, operation, how):
    check_last_ack(wire.a, wire.b, operation, how)


@pytest.mark.parametrize("service, times, size", [("uc", 70, 50_000), ("ud", 3000, 1000)])
def test_unreliable_sends_wait_for_a_full_ring_even_at_exit(memif, service, times, size):
    receiver, sender = pair(*memif, service=service)
    receiver.ask("receive", times + 1, size + 40)
    sender.ask("send", 1, size)
    assert receiver.ask("await", 1) == "ok"  # So ARP is done.
    with receiver.stopped():
        sender.ask("send", times, size)
    assert sender.ask("await", times + 1) == "ok"
    assert "send_failed" not in sender.counters()
    assert receiver.ask("await", times) == "ok"


@pytest.mark.parametrize("how", ["_exit", "exec"])
def test_unreliable_sends_leave_before_their_process_does(memif, how):
    receiver, sender = pair(*memif, service="uc")
    receiver.ask("receive", 41, 30_000)
    sender.ask("send", 1, 30_000)
    assert receiver.ask("await", 1) == "ok"  # So ARP is done.
    with receiver.stopped():
        sender.ask("send", 40, 30_000)
        assert sender.ask("quit", 41, how) == "ok"
        assert not sender.process.has_exited(within=0.2)  # memif would discard what is unread.
    assert receiver.ask("await", 40) == "ok"


def test_unreliable_sends_wait_for_arp(memif):
    receiver, sender = pair(*memif, service="uc")
    receiver.ask("receive", 2, 1 << 20)
    sender.ask("send", 2, 1 << 20)
    assert receiver.ask("await", 2) == "ok"


@pytest.mark.parametrize("trouble, size", [("waiting", 2000), ("dead", 40_000)])
def test_qps_in_trouble_do_not_hold_up_a_sound_one(memif, trouble, size):
    check_troubled_qps(*memif, trouble, size)


def test_requests_wait_for_a_memif_peer_that_is_not_running_but_not_for_a_dead_qp(memif):
    server, client = pair(*memif, qps=30, timeout=12)
    with server.stopped():  # Before it has answered ARP.
        client.ask("write", 1, 8, qps=range(4))
        assert not client.process.has_exited(within=0.15)
    assert client.ask("await", 1, qps=range(4)) == "ok"
    for operation in ("write", "read"):
        with server.stopped():
            client.ask(operation, 2, 200_000)
            assert not client.process.has_exited(within=0.15)
        assert client.ask("await", 2) == "ok"
    server.ask("break")
    client.ask("write", 1, 8)
    assert client.ask("await", 1) == RETRIES_EXCEEDED


def test_writes_that_overflow_the_ring_spend_no_retry(wire):
    wire.b.as_root("ethtool", "-K", "veth0", "tx-udp-segmentation", "off")
    server, client = pair(wire.a, wire.b, qps=30, timeout=19)
    client.ask("write", 1, 8)
    assert client.ask("await", 1) == "ok"  # So ARP is done.
    with server.stopped():
        client.ask("write", 2, 100_000)
    assert client.ask("await", 2) == "ok"
    assert client.counters()["ack_timeout"] > 0


def test_verbs_return_while_af_packets_interface_takes_nothing(wire):
    wire.a.settings["dpdk.device"] += ",qdisc_bypass=0,framecnt=512"
    receiver, sender = pair(wire.b, wire.a, service="uc")
    receiver.ask("receive", 1, 64)
    sender.ask("send", 1, 64)
    assert receiver.ask("await", 1) == "ok"  # So ARP is done.
    wire.a.as_root("tc", "qdisc", "add", "dev", "veth0", "root", "tbf", "rate", "8bit", "burst", 2000,
                   "limit", "50m")
    assert sender.ask("send", 60, 30_000) == "ok"
    assert sender.ask("await", 20) == "ok"
    assert sender.ask("receive", 1, 64) == "ok"
