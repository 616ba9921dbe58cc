"""RoCE over DPDK: with itself over shared memory, and with RoCE over the kernel's sockets."""

import pytest

from harness import perftest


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
