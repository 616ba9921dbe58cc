"""Ports, addresses and routes behave as under Linux's rdma_cm."""

import struct

import pytest

from support.capture import capture
from support.roce import gids, icrc, ip_packets
from support.stage import USER_ID

both_protocols = pytest.mark.parametrize("protocol", ["iwarp", "roce"])


def test_a_port_follows_its_interface(network, ask):
    watcher = network.a.start(ask, "watch", network.a.address).wait_for_output("ready")
    network.b.as_root("ip", "link", "set", "veth0", "down")
    watcher.wait_for_output("port error: down")
    network.b.as_root("ip", "link", "set", "veth0", "up")
    watcher.wait_for_output("port active: active")
    assert "ADDR_CHANGE" not in watcher.stdout
    network.a.as_root("ip", "address", "delete", f"{network.a.address}/24", "dev", "veth0")
    watcher.wait_for_output("RDMA_CM_EVENT_ADDR_CHANGE")


def test_the_gid_table_follows_its_interface_alone(rails, ask):
    rails.a.as_root("ip", "-6", "address", "flush", "rail1")
    watcher = rails.a.start(ask, "watch", "198.51.100.1", settings={"device": "a:roce@rail1"})
    watcher.wait_for_output("ready")
    rails.a.as_root("ip", "link", "set", "veth0", "down")
    rails.a.as_root("ip", "address", "add", "198.51.100.9/24", "dev", "rail1")
    assert watcher.wait_for_output("GIDs").stdout == "ready\nGID table change: active, 7 GIDs\n"


def test_an_environment_from_another_host_shows_this_one(network):
    exports = network.a.command("env").stdout
    script = f"{exports} ibv_devinfo -v; cat /sys/class/infiniband/weft0/ports/1/gids/0"
    shown = network.b.spawn("sh", "-ec", script).wait().stdout
    assert gids(shown)[0] == network.b.address and shown.endswith(":ffff:c000:0202\n")


def test_the_device_survives_clearenv(host, ask):
    assert host.run(ask, "clearenv", settings={"device": "kept0"}).stdout == "kept0 0xffff\n"


def test_the_device_survives_a_change_of_user(network):
    drop = ["setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups"]
    script = "ibv_devinfo; cat /sys/class/infiniband/weft0/ports/1/state"
    state = {"HOME": None, "TMPDIR": str(network.a.scratch)}
    shown = network.a.run(*drop, "sh", "-ec", script, user=0, env=state).stdout
    assert "PORT_ACTIVE" in shown and shown.endswith("4: ACTIVE\n")


@pytest.mark.parametrize("protocol, kind", [("iwarp", 0), ("roce", 2)])
def test_a_gid_has_its_type_and_interface(network, ask, protocol, kind):
    assert network.a.run(ask, "gids", settings={"protocol": protocol}).stdout.startswith(
        f"type {kind} on veth0\n")


@both_protocols
@pytest.mark.parametrize("first, second, expected", [
    (("127.0.0.1", "-"), ("127.0.0.1", "-"), "Address already in use"),
    (("127.0.0.1", "-"), ("127.0.0.1", "reuse"), "Address already in use"),
    (("127.0.0.1", "-"), ("0.0.0.0", "-"), "Address already in use"),
    (("::", "-"), ("127.0.0.1", "-"), "Address already in use"),
    (("::", "only"), ("127.0.0.1", "-"), "Success"),
    (("127.0.0.1", "reuse"), ("127.0.0.1", "reuse"), "Success"),
    (("127.0.0.1", "-"), ("127.0.0.2", "-"), "Success"),
])
def test_two_processes_bind_one_port(network, ask, protocol, first, second, expected):
    network.a.settings["protocol"] = protocol
    network.a.start(ask, "bind", first[0], 7000, first[1]).wait_for_output("bind: Success")
    assert network.a.run(ask, "bind", second[0], 7000, second[1]).stdout == f"bind: {expected}\n"


@both_protocols
@pytest.mark.parametrize("option, expected", [("-", "Success"), ("dual", "Address already in use")])
def test_afonly_defaults_to_the_hosts_choice(network, ask, protocol, option, expected):
    network.a.settings["protocol"] = protocol
    network.a.as_root("sh", "-c", "echo 1 >/proc/sys/net/ipv6/bindv6only")
    network.a.start(ask, "bind", "::", 7000, option).wait_for_output("bind: Success")
    assert network.a.run(ask, "bind", "0.0.0.0", 7000, "-").stdout == f"bind: {expected}\n"


@both_protocols
def test_a_low_port_needs_privilege(network, ask, protocol):
    network.a.settings["protocol"] = protocol
    assert network.a.run(ask, "bind", "0.0.0.0", 1023, "-").stdout == "bind: Permission denied\n"
    root = {"user": 0, "env": {"HOME": None, "TMPDIR": str(network.a.scratch)}}
    assert network.a.run(ask, "bind", "0.0.0.0", 1023, "-", **root).stdout == "bind: Success\n"


@both_protocols
def test_one_port_serves_two_addresses(network, port, protocol):
    network.a.settings["protocol"] = protocol
    where = [["-a", f"127.0.0.{number}", "-p", port, "-C", 1] for number in (1, 2)]
    servers = [network.a.start("stdbuf", "-oL", "rping", "-s", "-d", *each) for each in where]
    for server in servers:
        server.wait_for_output("rdma_listen")
    for server, each in zip(servers, where):
        assert not server.has_exited()
        network.a.run("rping", "-c", *each)
        server.wait()


@both_protocols
def test_resolving_honours_the_source_and_needs_a_neighbour(rails, ask, protocol):
    rails.a.settings |= {"protocol": protocol, "device": "a@veth0,b@rail1"}
    rails.a.as_root("sh", "-ec", "ip rule add from 198.51.100.1 table 7;"
                    "ip route add 203.0.113.0/24 via 198.51.100.2 table 7")
    for source, destination, answer in [
        ("198.51.100.1", "203.0.113.5", "ADDR_RESOLVED 0 b"),
        ("192.0.2.1", "203.0.113.5", "ADDR_ERROR -101 -"),
        ("-", "192.0.2.2", "ADDR_RESOLVED 0 a"),
        ("-", "2001:db8::2", "ADDR_RESOLVED 0 a"),
        ("-", "192.0.2.77", "ADDR_ERROR -110 -"),
    ]:
        assert rails.a.run(ask, "resolve", source, destination).stdout == f"RDMA_CM_EVENT_{answer}\n"


def test_rtr_needs_a_neighbour(network, ask):
    process = network.a.run(ask, "send", "::ffff:192.0.2.77", 0)
    assert process.stdout == "RTR: Connection timed out\n" and "no host answers" in process.stderr


def test_a_flow_label_chooses_the_source_port(network, ask):
    with capture(network.b, "udp dst port 4791") as path:
        network.a.run(ask, "send", "::ffff:192.0.2.2", 0x12345)
    (packet,) = ip_packets(path.read_bytes())
    assert struct.unpack_from("!H", packet, 20) == (0xC000 | 0x2345 ^ 4,)
    assert packet[-4:] == icrc(packet[:-4])
