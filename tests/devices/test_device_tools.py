"""Stock tools and scripts see the devices as they see Linux's."""

import json
import re

import pytest

from support.stage import SOURCE, copy_for_everyone

PORT_FOLDER = "/sys/class/infiniband/weft0/ports/1"


def rdma(host, *words):
    return json.loads(host.run("rdma", "--json", *words).stdout)


@pytest.mark.parametrize("protocol, node_type", [("auto", "rnic"), ("iwarp", "rnic"), ("roce", "ca")])
def test_rdma_shows_the_device(network, protocol, node_type):
    network.a.settings["protocol"] = protocol
    (link,) = rdma(network.a, "link")
    assert (link["ifname"], link["state"], link["netdev"]) == ("weft0", "ACTIVE", "veth0")
    (device,) = rdma(network.a, "dev")
    assert device["node_type"] == node_type
    assert device["node_guid"] in network.a.run("ibv_devinfo").stdout
    assert network.a.run("cat", f"{PORT_FOLDER}/gid_attrs/ndevs/0").stdout == "veth0\n"
    assert re.search(r"state:\s+4: ACTIVE", network.a.run("ibstatus").stdout)
    if protocol != "iwarp":  # ibstat passes over any iWARP device.
        assert re.search(r"State: Active\s+Physical state: LinkUp\s+Rate: 100",
                         network.a.run("ibstat").stdout)


def test_rdma_cannot_change_a_device(host):
    assert "not supported" in host.run("rdma", "dev", "set", "weft0", "name", "x", status=None).stderr


def test_rdma_resource_shows_this_hosts_objects(network, port):
    server = network.a.start("rping", "-s", "-p", port).wait_for_listener(port)
    network.b.start("rping", "-c", "-a", network.a.address, "-p", port, "-v").wait_for_output("rdma-ping-1")
    (summary,) = rdma(network.a, "resource")
    assert {kind: summary[kind] for kind in ("qp", "cq", "cm_id", "mr", "ctx")} == {
        "qp": 1, "cq": 1, "cm_id": 2, "mr": 3, "ctx": 1}
    (qp,) = rdma(network.a, "resource", "show", "qp")
    assert (qp["type"], qp["state"], qp["pid"], qp["comm"]) == ("RC", "RTS", server.pid, "rping")
    ids = rdma(network.a, "resource", "show", "cm_id")
    assert sorted(each["state"] for each in ids) == ["CONNECT", "LISTEN"]
    for kind in ("cq", "mr", "pd", "ctx"):
        assert len(rdma(network.a, "resource", "show", kind)) == summary[kind]


def test_a_listing_may_outgrow_the_sockets_buffer(network, port):
    server = network.a.start("ib_write_bw", "-q", 4000, "-s", 8, "-t", 1, "-p", port).wait_for_listener(port)
    network.a.start("ib_write_bw", "-q", 4000, "-s", 8, "-t", 1, "-p", port, "--run_infinitely", "127.0.0.1")
    server.wait_until(lambda: rdma(network.a, "resource")[0]["qp"] == 8000, "all QPs")
    assert len(rdma(network.a, "resource", "show", "qp")) == 8000


def test_the_ports_counters_outlast_their_processes(network, port):
    def counted(host):
        names = ("port_xmit_data", "port_rcv_data", "port_xmit_packets")
        files = [f"{PORT_FOLDER}/counters/{name}" for name in names]
        return [int(number) for number in host.run("cat", *files).stdout.split()]

    assert counted(network.a) == [0, 0, 0]
    command = ["ib_write_bw", "-F", "-s", 4000, "-n", 50, "-p", port]
    server = network.a.start(*command).wait_for_listener(port)
    network.b.run(*command, network.a.address)
    server.wait()
    assert (counted(network.a), counted(network.b)) == ([0, 50_000, 0], [50_000, 0, 50])
    assert rdma(network.b, "statistic")[0]["tx_bytes"] == 200_000


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_script_can_walk_the_tree(host, shell):
    process = host.run(shell, "-ec", """
        test -d /dev/infiniband; test -c /dev/infiniband/uverbs1; ! test -e /dev/infiniband/uverbs2
        echo /dev/infiniband/* /sys/class/infiniband/*
        ls -lR /sys/class/infiniband /dev/infiniband >/dev/null
        cd /sys/class/infiniband/b; cat device/numa_node; cd ports/1; cat rate cap_mask
        cat "$SYSFS_PATH/class/infiniband/a/node_type"
        """, settings={"device": "a:iwarp,b:roce@lo"})
    assert process.stderr == ""
    assert process.stdout.splitlines() == [
        "/dev/infiniband/rdma_cm /dev/infiniband/uverbs0 /dev/infiniband/uverbs1 "
        "/sys/class/infiniband/a /sys/class/infiniband/b",
        "-1", "100 Gb/sec (4X EDR)", "0x04010000", "4: RNIC"]


def test_libcs_glob_finds_the_devices(host, ask):
    assert host.run(ask, "glob", "/sys/class/infiniband/*/ports/?/lid").stdout == f"{PORT_FOLDER}/lid\n"


def test_a_clean_program_is_clean_under_valgrind(network, ask, port):
    suppressions = copy_for_everyone(SOURCE / "provider/weft.supp", network.a.scratch / "weft.supp")
    valgrind = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=9",
                f"--suppressions={suppressions}"]
    by_hand = network.a.start(*valgrind, ask, "send", "::ffff:192.0.2.2", 0)
    server = network.a.start(*valgrind, "rdma_server", "-p", port).wait_for_listener(port, timeout=60)
    network.a.run(*valgrind, "rdma_client", "-p", port, timeout=60)
    server.wait(timeout=60)
    by_hand.wait(timeout=60)
