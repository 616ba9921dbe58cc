"""With no flag, each program gets the protocol that it needs. Where it cannot, one line says why."""

import re

import pytest

from support.paths import reports_in
from support.roce import gids, on_roce
from support.stage import USER_ID

BY_HAND = {
    "rc-by-lid": ["ibv_rc_pingpong", "-c"],
    "uc-by-lid": ["ibv_uc_pingpong", "-c"],
    "ud-by-lid": ["ibv_ud_pingpong", "-c", "-s", 512],
    "srq-by-gid": ["ibv_srq_pingpong", "-c", "-g", 1, "-q", 4],
    "events-by-gid": ["ibv_rc_pingpong", "-c", "-e", "-g", 3],
    "perftest": ["ib_write_bw", "-F"],
}


def run_across(server, client, command, port, address=None, **how):
    command = [*command, "-p", port, "-n", 20]
    listener = server.start(*command, **how).wait_for_listener(port)
    return client.run(*command, address or server.address, **how), listener.wait()


def rping(host, role, address, port, **how):
    return host.start("rping", role, "-a", address, "-p", port, "-C", 2, "-V", **how)


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("program", BY_HAND)
def test_a_program_that_connects_by_hand(network, port, program, hosts):
    for process in run_across(network.a, network.b if hosts == 2 else network.a, BY_HAND[program], port):
        assert "weft:" not in process.stderr and "invalid data" not in process.stdout


def test_rdma_cm_stays_iwarp_and_takes_no_udp_port(network, port):
    server = network.a.start("rping", "-s", "-p", port, "-P").wait_for_listener(port)
    client = network.b.start("rping", "-c", "-a", network.a.address, "-p", port, "-v")
    client.wait_for_output("rdma-ping-1")
    assert '"protocol":"iwarp","type":"RC"' in network.b.command("stat", "--json", client.pid).stdout
    for host in (network.a, network.b):
        sockets = host.as_root("ss", "--all", "--numeric").stdout
        assert ":4791" not in sockets and "weft-roce" not in sockets
    assert not server.has_exited()


def test_the_udp_port_space_is_roce(network):
    server = network.a.start("udaddy").wait_for_listener(7174)
    assert "return status 0" in network.b.run("udaddy", "-s", network.a.address).stdout
    server.wait()


@pytest.mark.parametrize("settings, advice", [
    ({"protocol": "roce"}, "RoCE has no LIDs"),
    ({"profile": "connectx-5"}, "RoCE has no LIDs"),
    ({"profile": "chelsio-t6"}, "it cannot be connected by GID or LID"),
])
def test_a_card_is_stricter(network, port, settings, advice):
    server = network.a.start("ibv_rc_pingpong", "-p", port, settings=settings).wait_for_listener(port)
    network.a.run("ibv_rc_pingpong", "-p", port, "127.0.0.1", status=1)
    assert advice in server.wait(1).stderr


@pytest.mark.parametrize("ipv4", [True, False], ids=["dual", "ipv6-only"])
def test_the_indexes_that_programs_assume_reach_another_host(network, port, ipv4):
    for host in (network.a, network.b):
        if not ipv4:
            host.as_root("ip", "-4", "address", "flush", host.interface)
    table = gids(network.a.run("ibv_devinfo", "-v").stdout)
    assert {table[index] for index in (0, 1, 3, -1)} == {network.a.address if ipv4 else network.a.address6}
    assert "127.0.0.1" in table


def test_the_default_routes_address_comes_first(rails):
    rails.a.as_root("ip", "route", "add", "default", "via", "198.51.100.2")
    assert gids(rails.a.run("ibv_devinfo", "-v").stdout)[0] == "198.51.100.1"


@pytest.mark.parametrize("server_side, client_side", [("roce", "auto"), ("auto", "roce")])
def test_a_client_is_told_of_a_server_with_the_other_protocol(network, port, server_side, client_side):
    rping(network.a, "-s", "127.0.0.1", port, settings={"protocol": server_side}).wait_for_listener(port)
    client = rping(network.a, "-c", "127.0.0.1", port, settings={"protocol": client_side}).wait(None)
    assert client.stderr.count("give both the same --protocol") == 1
    elsewhere = rping(network.a, "-c", "127.0.0.1", port + 1, settings={"protocol": client_side}).wait(None)
    assert "weft:" not in elsewhere.stderr


def test_ucx_is_told_of_its_flag(network):
    assert network.a.run("ucx_info", "-d").stderr.count("run with `--protocol roce`") == 1
    found = on_roce(network.a).run("ucx_info", "-d")
    assert "weft0:1" in found.stdout and "weft:" not in found.stderr


def test_a_second_user_has_roce_among_themselves(network, port):
    first = network.a.start("ibv_ud_pingpong", "-p", port + 1, user=0, env={"HOME": None})
    first.wait_for_listener(port + 1)
    both = run_across(network.a, network.a, ["ibv_rc_pingpong", "-c"], port)
    assert sum(process.stderr.count("reach only each other") for process in both) == 1

    server = network.a.start("ibv_rc_pingpong", "-p", port, user=USER_ID).wait_for_listener(port)
    network.b.run("ibv_rc_pingpong", "-p", port, network.a.address, status=1)
    assert f"RoCE cannot reach {network.b.address}" in server.wait(1).stderr


def test_a_wildcard_listener_hears_every_device(rails, scratch, port):
    devices = {"device": "mlx5_0:roce@veth0,rxe0:iwarp@rail1", "stat.file": scratch / "counts.json"}
    server = rails.a.start("rping", "-s", "-P", "-p", port, settings=devices).wait_for_listener(port)
    for address, name, protocol in (("192.0.2.1", "mlx5_0", "roce"), ("198.51.100.1", "rxe0", "iwarp")):
        client = rails.b.start("rping", "-c", "-a", address, "-p", port, "-v", "-V", settings=devices)
        client.wait_for_output("rdma-ping-1")
        for process in (server, client):
            shown = rails.a.command("stat", "--json", process.pid).stdout
            assert f'"device":"{name}","protocol":"{protocol}"' in shown
    assert not reports_in(scratch / "counts.json"), "no process has ended"


def test_devices_come_from_flags_or_a_file(host):
    (host.scratch / "two.toml").write_text('device = ["siw0:iwarp", "mlx5_1:roce@lo"]\n')
    (host.scratch / "two.toml").chmod(0o644)
    for options in (["--config", "two.toml"], ["--device", "siw0:iwarp", "--device", "mlx5_1:roce@lo"]):
        shown = host.command("run", *options, "ibv_devinfo").stdout
        assert re.findall(r"hca_id:\s+(\S+)\s+transport:\s+(\w+)", shown) == [
            ("siw0", "iWARP"), ("mlx5_1", "InfiniBand")]
        assert len(set(re.findall(r"node_guid:\s+(\S+)", shown))) == 2


@pytest.mark.parametrize("text", ["a:infiniband", "a,a", "../a", "a@", ":roce", "a@eth0:roce", "a" * 64])
def test_a_bad_device_is_refused(host, text):
    refusal = host.command("run", "--device", text, "true", status=2).stderr
    assert f"device cannot be '{text}'" in refusal and "NAME[:PROTOCOL][@INTERFACE]" in refusal


def test_a_device_on_a_missing_interface_is_down(host):
    process = host.command("run", "--device", "a@nowhere0", "ibv_devinfo")
    assert "PORT_DOWN" in process.stdout and "has no interface nowhere0" in process.stderr
