"""What was reported complete arrives, however its sender leaves."""

import re
import signal

import pytest

from harness.ports import free_port
from support.leaving import Transfer
from support.roce import on_roce

WAYS = ["exit", "_exit", "quick_exit", "execvp", "execle", "daemon", "handler", "failed_exec"]


@pytest.mark.parametrize("way", WAYS)
def test_a_process_that_leaves_waits_for_its_stopped_peer(host, port, way):
    transfer = Transfer(host, host, port, way).stop_receiver().send()
    assert not transfer.sender.has_exited(within=0.2)
    transfer.expect_all_to_arrive()
    assert "lost" not in transfer.sender.wait().stderr


@pytest.mark.parametrize("is_killed", [False, True])
def test_in_shared_memory_what_completed_arrives_with_no_wait(host, port, is_killed):
    host.settings["transport"] = "auto"
    transfer = Transfer(host, host, port, "destroy" if is_killed else "_exit").stop_receiver().send()
    transfer.sender.kill() if is_killed else transfer.sender.wait()
    transfer.expect_all_to_arrive()


@pytest.mark.parametrize("way", ["exit", "_exit", "execvp"])
@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_what_completed_crosses_a_slow_link(network, port, protocol, way):
    a, b = (on_roce(network.a), on_roce(network.b)) if protocol == "roce" else (network.a, network.b)
    b.as_root(*f"tc qdisc add dev {b.interface} root tbf rate 400mbit burst 64kb limit 32mb".split())
    transfer = Transfer(a, b, port, way).send()
    transfer.expect_all_to_arrive()
    transfer.sender.wait()


def test_a_living_sender_outwaits_a_stopped_peer_and_one_that_leaves_says_what_it_gives_up(host, port):
    staying = Transfer(host, host, port, "destroy").stop_receiver().send()
    leaving = Transfer(host, host, free_port(), "_exit").stop_receiver().send()
    complaint = leaving.sender.wait().stderr
    lost = re.search(r"(\d+) bytes that were reported complete may be lost.*10 s", complaint)
    assert lost and 0 < int(lost[1]) < (leaving.completed + 2) * Transfer.BLOCK_SIZE * 1.01
    staying.expect_all_to_arrive()
    assert staying.sender.wait().stderr == ""


def test_a_disconnect_sends_what_was_posted_and_flushes_what_comes_later(host, port):
    transfer = Transfer(host, host, port, "disconnect").stop_receiver().send()
    transfer.expect_all_to_arrive()
    assert transfer.sender.wait().stderr == ""


def test_disconnected_follows_the_peers_fin(host, port):
    transfer = Transfer(host, host, port, "idle_disconnect", settings={"mpa.setup_timeout": "10min"})
    transfer.stop_receiver().sender.send_line()
    assert not transfer.sender.has_exited(within=0.3)
    transfer.receiver.send_signal(signal.SIGCONT)
    assert transfer.sender.wait().stderr == ""


def test_disconnected_comes_without_the_fin_of_a_peer_that_never_closes(host, port):
    transfer = Transfer(host, host, port, "idle_disconnect", settings={"mpa.setup_timeout": "2s"})
    transfer.stop_receiver().sender.send_line()
    assert transfer.sender.wait().stderr == ""
