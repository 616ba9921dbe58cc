"""Traces and injected faults over DPDK."""

import pytest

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
