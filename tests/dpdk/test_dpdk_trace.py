"""Traces and injected faults over DPDK."""

import re

import pytest

from harness import perftest
from support.roce import counters
from support.trace import check_traces_of_rping


@pytest.fixture(params=["iwarp", "roce"])
def ends(request, memif):
    for host in memif:
        host.settings["protocol"] = request.param
    return memif


@pytest.mark.parametrize("killed", [False, True], ids=["finished", "killed"])
def test_tshark_and_decode_read_the_same_rping_over_dpdk(ends, port, killed):
    check_traces_of_rping(*ends, port, killed)


def test_a_corrupt_message_over_dpdk(ends, port):
    server_host, client_host = ends
    rping = ["rping", "-a", server_host.address, "-p", port, "-C", 5, "-V"]
    server = server_host.start(*rping, "-s").wait_for_output("listening on")
    client = client_host.start(*rping, "-c", "-v", settings={"fault.corrupt": 4})
    if server_host.settings["protocol"] == "iwarp":
        client.wait_for_output("the peer sent Terminate: MPA")
    else:
        assert "rdma-ping-4" in client.wait().stdout and "bad_icrc=1" in server.wait().stderr


def start_sends(ends, port, fault):
    """perftest's own exchanges take fewer than 200 messages, so the fault strikes one of its Sends."""
    server_host, client_host = ends
    commands = perftest.commands("ib_send_bw", ["-s", 64, "-n", 400], port, server_host.address)
    server = server_host.start(*commands[0]).wait_for_output("listening on")
    client = client_host.start(*commands[1], settings={fault: 200, "mpa.redial": "1min"})
    return server, client.wait_for_output(f"{fault} strikes message 200")


def test_a_dropped_message_over_dpdk(ends, port):
    server, client = start_sends(ends, port, "fault.drop")
    if ends[0].settings["protocol"] == "iwarp":
        server.wait_for_output("we sent Terminate")
        assert re.search("we sent Terminate: .*MSN", server.stderr)
    else:
        assert [row["iterations"] for row in perftest.results(client.wait().stdout)] == [400]
        assert counters(client.stderr)["retransmission"] >= 1


def test_a_cut_over_dpdk_flushes_both_ends(memif, port):
    server, client = start_sends(memif, port, "fault.cut")
    client.wait_for_output("broke: Connection reset by peer")
    for end in (server, client):  # The server may meet it first in the credits that it sends.
        end.wait_until(lambda end=end: re.search(r"status[ =]5\b", end.stderr), "a flushed request")
