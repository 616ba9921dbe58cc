"""Unmodified RDMA programs over DPDK."""

import os
import re
from pathlib import Path

import pytest

from harness import perftest
from harness.process import TIME_LIMIT
from support.capture import capture, dissect

PORT = 7174  # A DPDK port has all of TCP's to itself.
PATIENT = {"mpa.redial": "1min"}  # perftest hangs if its server is slow to listen a second time.
BANDWIDTH = ["-s", 65536, "-n", 200]


def rping(address, count=20):
    common = ["rping", "-a", address, "-p", PORT, "-C", count, "-S", 60_000, "-V"]
    return [*common, "-s"], [*common, "-c", "-d"]


def serve(host, command, **how):
    server = host.start(*command, **how)
    if "dpdk.device" in host.settings:
        return server.wait_for_output("dpdk: listening")
    return server.wait_for_listener(PORT)


def run_rping(server, client, **how):
    commands = rping(server.address)
    serving = serve(server, commands[0], **how)
    assert client.run(*commands[1], **how).stdout.count("recv completion") == 2 * 20
    serving.wait()


def run_perftest(server, client, program, options, **how):
    client.settings.update(PATIENT)
    commands = perftest.commands(program, options, PORT, server.address)
    serving = serve(server, commands[0], **how)
    [row] = perftest.results(client.run(*commands[1], **how).stdout)
    assert [row["bytes"], row["iterations"]] == options[1:4:2]
    serving.wait()


@pytest.fixture(params=["memif", "dpdk-serves-linux", "linux-serves-dpdk"])
def pair(request):
    """The server, the client, and how to start them."""
    if request.param == "memif":
        return *request.getfixturevalue("memif"), {}
    wire = request.getfixturevalue("wire")
    hosts = (wire.a, wire.b) if request.param == "dpdk-serves-linux" else (wire.b, wire.a)
    return *hosts, {"user": 0}


def test_rping(pair):
    server, client, how = pair
    run_rping(server, client, **how)


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw"])
def test_perftest(pair, program):
    server, client, how = pair
    run_perftest(server, client, program, BANDWIDTH, **how)


def test_a_program_that_spins_on_memory_is_served_in_the_background(memif):
    run_perftest(*memif, "ib_write_lat", ["-s", 64, "-n", 100])


@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_frames_carry_the_vlans_tag_and_other_vlans_are_ignored(wire, protocol):
    wire.b.as_root("ip", "address", "flush", "dev", "veth0")
    wire.a.settings.update({"dpdk.vlan": 2748, "protocol": protocol})
    wire.b.settings.update({**wire.a.settings, "dpdk.address": f"{wire.b.address}/24"})
    wire.a.settings["dpdk.device"] += ",qdisc_bypass=0"  # Otherwise tcpdump misses what is sent.
    commands = rping(wire.a.address)
    with capture(wire.a, "not ip6") as path:
        serving = wire.a.start(*commands[0], user=0).wait_for_output("listening")
        stranger = wire.b.start(*commands[1], settings={"dpdk.vlan": 7, "dpdk.address": "192.0.2.7/24"},
                                user=0)
        stranger.wait_until(lambda: bytes.fromhex("8100 0007 0806") in path.read_bytes(), "an ARP request")
        stranger.kill()
        assert wire.b.run(*commands[1], user=0).stdout.count("recv completion") == 2 * 20
        serving.wait()
    assert {row["vlan.id"][0] for row in dissect(path, "ip", ["vlan.id"])} == {"2748"}
    assert not dissect(path, "arp.opcode == 2 && arp.dst.proto_ipv4 == 192.0.2.7", ["vlan.id"])
    assert dissect(path, "iwarp_ddp_rdmap || infiniband", ["vlan.id"])


def test_af_xdp_in_both_roles_leaves_no_program_behind(wire):
    wire.a.settings["dpdk.device"] = "net_af_xdp0,iface=veth0"
    run_rping(wire.a, wire.b, user=0)
    run_perftest(wire.b, wire.a, "ib_write_bw", ["-s", 65536, "-n", 1000], user=0)  # Uses every mbuf.
    assert "xdp" not in wire.a.as_root("ip", "link", "show", "veth0").stdout


def test_messages_over_memif_make_no_system_call(memif):
    server, client = memif
    client.settings.update(PATIENT)
    messages = 200_000  # Starting DPDK takes about 6,000 calls.
    commands = perftest.commands("ib_send_bw", ["-s", 64, "-n", messages, "-N"], PORT, server.address)
    traces = [host.scratch / f"calls-{host.address}" for host in memif]
    serving = serve(server, ["strace", "-fco", traces[0], *commands[0]])
    client.run("strace", "-fco", traces[1], *commands[1])
    serving.wait()
    for trace in traces:
        calls = {row[-1]: int(row[3]) for row in map(str.split, trace.read_text().splitlines()[2:])
                 if row[0][0].isdigit()}
        # These are made while there is nothing to do, so their number follows the machine's load. So does
        # that of perftest's own readings of the clock, where those enter the kernel.
        waiting = ("total", "sched_yield", "futex", "nanosleep", "clock_gettime", "gettimeofday")
        assert 0 < sum(count for name, count in calls.items() if name not in waiting) < messages / 20, calls


def test_eal_leaves_the_program_its_cpus_signals_and_output(memif):
    server, _ = memif
    serving = serve(server, rping(server.address)[0])
    assert os.sched_getaffinity(serving.pid) == os.sched_getaffinity(0)
    threads = {path.name: dict(re.findall(r"(\w+):\t(.*)", (path / "status").read_text()))
               for path in Path(f"/proc/{serving.pid}/task").iterdir()}
    assert int(threads[str(serving.pid)]["SigBlk"], 16) == 0
    assert int(threads[str(serving.pid)]["SigCgt"], 16) & 0x7FFF_FFFF == 0
    [eal] = [thread for thread in threads.values() if "intr" in thread["Name"]]
    assert int(eal["SigBlk"], 16) & 0x4003 == 0x4003  # HUP, INT and TERM
    assert serving.stdout == "" and "EAL" not in serving.stderr
    assert "librte" not in Path(f"/proc/{serving.pid}/maps").read_text()


FORKING_PROGRAM = """
import ctypes, os, socket, struct, sys
cm = ctypes.CDLL("librdmacm.so.1")

def bind():
    identifier = ctypes.c_void_p()
    assert cm.rdma_create_id(None, ctypes.byref(identifier), None, 0x106) == 0
    return cm.rdma_bind_addr(identifier, struct.pack("H14x", socket.AF_INET)) == 0

assert bind()
reader, writer = os.pipe()
if os.fork() == 0:
    print("child binds:", bind(), flush=True)
    os.write(writer, b".")
    sys.stdin.readline()
os.read(reader, 1)
os._exit(0)
"""


def test_a_forked_child_neither_uses_nor_holds_the_port(memif):
    server, _ = memif
    parent = server.start("/usr/bin/python3", "-c", FORKING_PROGRAM)
    assert parent.has_exited(within=TIME_LIMIT)
    assert "child binds: False" in parent.stdout
    serve(server, rping(server.address)[0])  # While the child lives.


BINDING = FORKING_PROGRAM.partition("assert bind()")[0]


def test_af_packet_opens_beside_a_fanout_group_with_the_number_that_dpdk_would_choose(wire):
    wire.a.run("/usr/bin/python3", "-c", BINDING + """
SOL_PACKET, PACKET_FANOUT = 263, 18
other = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
other.bind(("lo", 0x0800))
other.setsockopt(SOL_PACKET, PACKET_FANOUT, (os.getpid() ^ socket.if_nametoindex("veth0")) & 0xffff)
assert bind()""", user=0)


def test_eal_leaves_the_program_its_name_in_syslog(memif):
    process = memif[0].run("/usr/bin/python3", "-c", BINDING + """
import syslog
libc = ctypes.CDLL(None)
name = ctypes.create_string_buffer(b"mine")
libc.openlog(name, 0, 0)
assert bind()
libc.openlog(None, syslog.LOG_PERROR, 0)
libc.syslog(syslog.LOG_DEBUG, b"a test of weft")""")
    assert "mine: a test of weft" in process.stderr


def test_sockets_do_not_load_dpdk(host, port):
    server = host.start("rping", "-s", "-a", host.address, "-p", port).wait_for_listener(port)
    assert "dpdk.so" not in Path(f"/proc/{server.pid}/maps").read_text()


def only_message(host, settings, address="0.0.0.0", **how):
    failed = host.run("rping", "-s", "-a", address, settings={"log": "warn", **settings}, status=None, **how)
    assert failed.status != 0 and failed.stdout == ""
    message, *rest = failed.stderr.splitlines()
    assert all(line.startswith("rdma_") for line in rest), failed.stderr
    return message


@pytest.mark.parametrize("settings, advice", [
    ({"dpdk.device": ""}, "dpdk.device is not set: give a PCI address"),
    ({"dpdk.device": "net_mlx5"}, "weft has no driver: give a PCI address, or net_memif"),
    ({"dpdk.device": "ffff:ff:1f.7"}, "no such PCI device: see `lspci -D`"),
    ({"dpdk.device": "net_af_packet0"}, "write net_af_packet0,iface=NAME"),
    ({"dpdk.device": "net_af_packet0,iface=absent0"}, "'absent0', which does not exist"),
    ({"dpdk.device": "net_memif0,role=server,bsize=256"}, "leave bsize out"),
    ({"dpdk.device": "net_memif0,role=chief"}, "check dpdk.device"),
    ({"dpdk.address": ""}, "dpdk.address is not set"),
    ({"dpdk.address": "192.0.2.255/24"}, "which no host can have"),
    ({"dpdk.address": "2001:db8::1/64"}, "it takes an IPv4 address"),
    ({"dpdk.gateway": "198.51.100.1"}, "must be another host within dpdk.address"),
    ({"dpdk.mtu": 500}, "it takes 576 to 9600"),
    ({"dpdk.window": "1KiB"}, "from 32KiB"),
    ({"dpdk.eal": "--no-such-option"}, "check dpdk.eal"),
    ({"dpdk.eal": "-m 8"}, "raise -m in dpdk.eal"),
], ids=lambda value: "".join(map(str, value.values())) if isinstance(value, dict) else "")
def test_a_bad_setting_gets_one_message(memif, settings, advice):
    assert advice in only_message(memif[0], settings)


def test_addresses_that_the_port_does_not_have_are_refused(memif):
    assert "has no IPv6" in only_message(memif[0], {}, address="::1")
    assert "bind the address in dpdk.address" in only_message(memif[0], {}, address="127.0.0.1")


def test_a_memif_link_needs_its_server_and_has_only_one(memif):
    server, client = memif
    assert "first start the end whose dpdk.device has role=server" in only_message(client, {})
    serve(server, rping(server.address)[0])
    assert "in use by another process" in only_message(server, {})


def test_an_unfit_interface_gets_one_message(wire):
    assert "run as root or with CAP_NET_RAW" in only_message(wire.a, {})
    assert "run `ip link set veth0 mtu 9000`" in only_message(wire.a, {"dpdk.mtu": 9000}, user=0)
    wire.a.as_root("ip", "address", "add", f"{wire.a.address}/24", "dev", "veth0")
    assert "the kernel has dpdk.address too" in only_message(wire.a, {}, user=0)
    wire.a.as_root("ip", "link", "set", "veth0", "down")
    assert "run `ip link set veth0 up`" in only_message(wire.a, {}, user=0)


def test_the_doctor_opens_the_port_or_says_what_is_wrong(wire):
    flags = [f"--set={key}={value}" for key, value in wire.a.settings.items()]
    report = wire.a.command("doctor", *flags, status=1).stdout
    assert re.search(r"FAILED +DPDK port .*CAP_NET_RAW", report)
    report = wire.a.command("doctor", *flags, user=0).stdout
    assert re.search(r"ok +DPDK port +net_af_packet0.*\nok +transfer", report)
