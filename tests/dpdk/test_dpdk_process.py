"""What a kernel would do for a process, and DPDK leaves to weft."""

import os
import re
import signal
from pathlib import Path

import pytest

from support.leaving import Transfer


def start_idle_connection(wire, port):
    program = wire.a.build / "tools/soak/soak_node"
    nodes = [host.start(program, wire.a.address, port, 64, user=0) for host in (wire.a, wire.b)]
    for node, order in zip(nodes, ["listen", "open 1"]):
        node.send_line(order)
        node.wait_for_output('"answer": 1')
    assert '"established": 1' in nodes[1].stdout
    return nodes


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_caught_signal_tells_the_peer_and_still_ends_the_process(wire, port, number):
    """The peer is on Linux's TCP, which would wait for ever."""
    wire.a.settings["dpdk.catch_signals"] = True
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)  # A job in the background inherits SIG_IGN.
    try:
        server, client = start_idle_connection(wire, port)
    finally:
        signal.signal(signal.SIGINT, before)
    server.send_signal(number)
    client.send_line("settle")
    client.wait_for_output('"ended": 1')
    assert server.has_exited(within=120) and server.wait(status=None).status == -number


@pytest.mark.parametrize("name, variant", [("close_all", ["closefrom"]), ("replace", [])])
def test_the_ports_descriptors_are_sheltered(wire, port, name, variant):
    program = wire.a.build / "tests/trust/scenarios"
    process = wire.a.start(program, wire.a.address, port, name, *variant, user=0).wait()
    assert "done" in process.stdout


def test_dpdks_thread_does_not_keep_a_process_alive(memif, port):
    host = memif[0]
    process = host.start(host.build / "tests/trust/scenarios", host.address, port, "main_thread_exit").wait()
    assert "dpdk: closed" in process.stderr


def check_that_dpdk_is_a_quiet_guest(process):
    """The process was started with a limit of 1,000 descriptors, so weft's begin at 500."""
    folder = Path(f"/proc/{process.pid}")
    assert re.search(r"Max open files +1000 ", (folder / "limits").read_text())
    caught = int(re.search(r"SigCgt:\t(\w+)", (folder / "status").read_text())[1], 16)
    assert caught >> (signal.SIGRTMIN - 1) == 0
    for link in (folder / "fd").iterdir():
        if int(link.name) > 2:
            target, details = os.readlink(link), (folder / "fdinfo" / link.name).read_text()
            flags = int(re.search(r"flags:\t(\d+)", details)[1], 8)
            assert flags & os.O_CLOEXEC, target
            # Of the eventfds, only memif's do not block. The others are the program's channels.
            is_the_programs = target == "/dev/null" or ("eventfd" in target and not flags & os.O_NONBLOCK)
            assert int(link.name) >= 500 or is_the_programs, target


def listen_with_few_descriptors(host, port, **how):
    return host.start("prlimit", "--nofile=1000:1024", "rping", "-s", "-p", port, "-a", "0.0.0.0",
                      **how).wait_for_output("dpdk: listening")


def test_memif_leaves_the_program_its_descriptors_and_their_limit(memif, port):
    for end in [listen_with_few_descriptors(host, port) for host in memif]:
        check_that_dpdk_is_a_quiet_guest(end)


def test_a_memif_server_closes_the_descriptors_of_a_client_that_has_left(memif, port):
    server = listen_with_few_descriptors(memif[0], port)
    folder = Path(f"/proc/{server.pid}/fd")
    before = set(folder.iterdir())
    client = listen_with_few_descriptors(memif[1], port)
    assert set(folder.iterdir()) > before
    client.kill()
    server.wait_until(lambda: set(folder.iterdir()) == before, "closing the client's descriptors")


def test_tap_sends_the_program_no_signal_and_leaves_it_its_descriptors(wire, port):
    wire.a.settings.update({"dpdk.device": "net_tap0,iface=tap0", "dpdk.address": "203.0.113.1/24"})
    check_that_dpdk_is_a_quiet_guest(listen_with_few_descriptors(wire.a, port, user=0))


@pytest.mark.parametrize("way", ["exit", "_exit", "execvp"])
def test_what_completed_over_dpdk_arrives_however_the_process_leaves(wire, port, way):
    transfer = Transfer(wire.b, wire.a, port, way, user=0).stop_receiver().send()
    assert not transfer.sender.has_exited(within=0.2)
    transfer.expect_all_to_arrive()
    transfer.sender.wait()


def test_a_closed_connection_over_dpdk_outlasts_its_timeout_while_the_peers_tcp_answers(wire, port):
    wire.a.settings["dpdk.timeout"] = "2s"
    transfer = Transfer(wire.b, wire.a, port, "destroy", user=0).stop_receiver().send()
    assert not transfer.sender.has_exited(within=2.5)
    transfer.expect_all_to_arrive()


def test_a_disconnect_over_dpdk_sends_what_was_posted_and_ends_with_the_peers_fin(memif, port):
    for host in memif:
        host.settings["mpa.setup_timeout"] = "10min"
    transfer = Transfer(*memif, port, "disconnect").send()
    transfer.expect_all_to_arrive()
    transfer.sender.wait(timeout=25)


def test_bytes_for_a_silent_dpdk_peer_are_counted_when_it_is_given_up(memif, port):
    memif[1].settings["dpdk.timeout"] = "2s"
    transfer = Transfer(*memif, port, "destroy").stop_receiver().send()
    transfer.sender.wait_for_output("bytes are lost, because their peer was silent for dpdk.timeout")
