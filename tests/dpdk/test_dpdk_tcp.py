"""weft's TCP against Linux's, with plain byte streams."""

import random
import re
import shutil
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.process import TIME_LIMIT
from support.stage import USER_ID

MIB = 1 << 20
PORT = 7000  # Each test has a network of its own.
PATTERN = random.Random(1).randbytes(1_000_003)


def variables_of(settings):
    return {f"WEFT_{key.upper().replace('.', '_')}": str(value) for key, value in settings.items()}


def start_pump(host, role, address, send, receive, settings=None):
    pattern = host.scratch / "pattern"
    if not pattern.exists():
        pattern.write_bytes(PATTERN)
        pattern.chmod(0o644)
    variables = variables_of({**host.settings, **(settings or {})})
    pump = host.spawn(host.build / "tests/dpdk/stream_pump", host.build / "provider", role, address, PORT,
                      pattern, send, receive, env=variables, user=0 if host.namespace else USER_ID)
    return pump.wait_for_output("listening") if role == "listen" else pump


def connect(host, address):
    with host.entered():
        return socket.create_connection((address, PORT), TIME_LIMIT)


def send_pattern(peer, size):
    for offset in range(0, size, len(PATTERN)):
        peer.sendall(PATTERN[:size - offset])


def receive_pattern(peer):
    """Returns how many bytes came before the FIN."""
    size = 0
    while data := peer.recv(len(PATTERN) - size % len(PATTERN)):
        assert PATTERN.startswith(data, size % len(PATTERN)), f"wrong bytes after {size}"
        size += len(data)
    return size


def exchange(peer, pump, size):
    with peer, ThreadPoolExecutor() as threads:
        sending = threads.submit(send_pattern, peer, size)
        assert receive_pattern(peer) == size
        sending.result()
    pump.wait()


def lose_packets(host, percent):
    """Drops them on a bridge, where Linux's TCP cannot tell. A shorter timer keeps the test brief."""
    drop = f"ether type ip numgen random mod 100 < {percent} counter drop"
    host.as_root("sh", "-ec", f"""
        ip address flush dev veth0
        ip link add bridge0 up type bridge
        ethtool -K bridge0 tx off gso off
        ip link set veth0 master bridge0
        ip address add {host.address}/24 dev bridge0 noprefixroute
        ip route add 192.0.2.0/24 dev bridge0 rto_min 5ms
        nft 'add table bridge loss
             add chain bridge loss in {{ type filter hook input priority 0; {drop}; }}
             add chain bridge loss out {{ type filter hook output priority 0; {drop}; }}'""")


def linux_counter(host, name):
    return int(host.as_root("nstat", "-asz", name).stdout.split()[2])


def test_the_suite_that_every_transport_passes(memif):
    host = memif[0]
    for file in ("tests/transport/transport_test", "transport/dpdk/libweft-dpdk.so"):
        shutil.copy(host.build / file, host.scratch)
    suite = host.spawn(host.scratch / "transport_test", "--gtest_filter=*/epoll",
                       env=variables_of(host.settings)).wait()
    assert "net_memif0 is up" in suite.stderr and re.search(r"PASSED  \] \d\d+ tests", suite.stdout)


@pytest.mark.parametrize("percent", [1, 5])
def test_256_mib_arrive_intact_each_way_despite_loss(wire, percent):
    lose_packets(wire.b, percent)
    pump = start_pump(wire.a, "listen", wire.a.address, 256 * MIB, 256 * MIB)
    exchange(connect(wire.b, wire.a.address), pump, 256 * MIB)
    dropped = re.findall(r"counter packets (\d+)", wire.b.as_root("nft", "list", "ruleset").stdout)
    segments = 256 * MIB // 1460
    assert len(dropped) == 2 and all(int(count) > 0.8 * segments * percent / 100 for count in dropped)


@pytest.mark.parametrize("absent", [["sack", "timestamps"], ["window_scaling"]], ids="+".join)
def test_we_connect_to_a_peer_without_options(wire, absent):
    for option in absent:
        wire.b.as_root("sh", "-c", f"echo 0 >/proc/sys/net/ipv4/tcp_{option}")
    lose_packets(wire.b, 1)
    with wire.b.entered(), socket.create_server((wire.b.address, PORT)) as listener:
        listener.settimeout(TIME_LIMIT)
        pump = start_pump(wire.a, "connect", wire.b.address, 4 * MIB, 4 * MIB)
        peer = listener.accept()[0]
    peer.settimeout(TIME_LIMIT)
    exchange(peer, pump, 4 * MIB)


def test_total_loss_is_an_error(wire):
    pump = start_pump(wire.a, "listen", wire.a.address, 1 << 40, 0, {"dpdk.timeout": "2s"})
    with connect(wire.b, wire.a.address) as peer:
        assert peer.recv(1)
        wire.b.as_root("ip", "address", "flush", "dev", "veth0")
        assert "Connection timed out" in pump.wait(status=1).stderr


def test_exit_waits_for_a_closed_window_and_ends_with_a_fin(wire):
    size = 180_000  # One batch, so the pump is already exiting.
    pump = start_pump(wire.a, "listen", wire.a.address, size, 0)
    with wire.b.entered(), socket.socket() as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        peer.settimeout(TIME_LIMIT)
        peer.connect((wire.a.address, PORT))
        pump.wait_until(lambda: linux_counter(wire.b, "TcpExtTCPToZeroWindowAdv") > 0, "a closed window")
        assert receive_pattern(peer) == size
    pump.wait()


def test_exit_resets_a_peer_that_never_reads(wire):
    pump = start_pump(wire.a, "listen", wire.a.address, 180_000, 0, {"dpdk.timeout": "2s"})
    with wire.b.entered(), socket.socket() as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        peer.settimeout(TIME_LIMIT)
        peer.connect((wire.a.address, PORT))
        pump.wait()
        with pytest.raises(ConnectionResetError):
            receive_pattern(peer)


def test_linux_hears_our_resets_and_echoes(wire):
    start_pump(wire.a, "listen", wire.a.address, 0, 1)
    with wire.b.entered(), socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as icmp:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((wire.a.address, PORT + 1), TIME_LIMIT)
        icmp.settimeout(TIME_LIMIT)
        icmp.sendto(struct.pack("!4H", 0x0800, 0xF7FC, 1, 2), (wire.a.address, 0))
        assert icmp.recv(100)[20:] == struct.pack("!4H", 0, 0xFFFC, 1, 2)


def test_a_gateway_with_a_smaller_mtu_is_learned_from_icmp(wire):
    """Host b routes to a third host, which accepts large segments, over a route that does not."""
    far = wire.b.spawn("unshare", "--net", "sh", "-c", "echo ready; read line", user=0)
    far.wait_for_output("ready")
    wire.b.as_root("sh", "-ec", f"""
        echo 1 >/proc/sys/net/ipv4/ip_forward
        ip link add veth1 up type veth peer veth1 netns {far.pid}
        ip address add 198.51.100.1/24 dev veth1 noprefixroute
        ip route add 198.51.100.0/24 dev veth1 mtu lock 1000
        nsenter --net --target {far.pid} sh -ec '
            ip address add 198.51.100.2/24 dev veth1
            ip link set veth1 up
            ip route add default via 198.51.100.1'""")
    sink = wire.b.spawn("nsenter", "--net", "--target", far.pid, "/usr/bin/python3", "-uc", f"""if True:
        import socket
        listener = socket.create_server(("198.51.100.2", {PORT}))
        print("ready")
        print(len(listener.accept()[0].makefile("rb").read()))""", user=0).wait_for_output("ready")
    start_pump(wire.a, "connect", "198.51.100.2", MIB, 0, {"dpdk.gateway": wire.b.address}).wait()
    assert sink.wait().stdout.split() == ["ready", str(MIB)]
    assert linux_counter(wire.b, "IcmpOutDestUnreachs") > 0


@pytest.mark.parametrize("mtu, segmenter", [(1400, "the port"), (1500, "software")])
def test_a_port_with_offloads_finishes_checksums_and_cuts_segments(wire, mtu, segmenter):
    """DPDK's tap driver does both, and checks what arrives."""
    pump = start_pump(wire.b, "listen", "203.0.113.1", 8 * MIB, 8 * MIB, {
        **wire.a.settings, "dpdk.device": "net_tap0,iface=tap0", "dpdk.address": "203.0.113.1/24",
        "dpdk.mtu": mtu})
    assert f"checksums in the port, segmentation in {segmenter}" in pump.stderr
    wire.b.as_root("ip", "address", "add", "203.0.113.2/24", "dev", "tap0")
    exchange(connect(wire.b, "203.0.113.1"), pump, 8 * MIB)
    assert linux_counter(wire.b, "TcpInCsumErrors") == 0
    # Retransmissions are not left to the port, and must not be what carried the data.
    assert int(re.search(r"(\d+) retransmissions", pump.stderr)[1]) < 8 * MIB // mtu // 2


def test_jumbo_frames(wire):
    wire.set_mtu(9000)
    pump = start_pump(wire.a, "listen", wire.a.address, 8 * MIB, 8 * MIB, {"dpdk.mtu": 9000})
    peer = connect(wire.b, wire.a.address)
    assert peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) == 8948
    exchange(peer, pump, 8 * MIB)


def test_unfinished_checksums_are_reported(wire):
    wire.b.as_root("ethtool", "-K", "veth0", "tx", "on")
    pump = start_pump(wire.a, "listen", wire.a.address, 0, 1)
    with wire.b.entered(), socket.socket() as peer:
        peer.setblocking(False)
        peer.connect_ex((wire.a.address, PORT))
        pump.wait_for_output("checksums are unfinished: run `ethtool -K PEER tx off`")


def test_oversized_frames_are_reported(wire):
    wire.set_mtu(9000)
    pump = start_pump(wire.a, "listen", wire.a.address, 0, 1)
    with wire.b.entered(), socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.sendto(bytes(8000), (wire.a.address, PORT))
        pump.wait_for_output("drops frames larger than dpdk.mtu")


def test_a_full_ring_holds_data_back_and_loses_none(memif):
    server, client = memif
    client.settings["dpdk.device"] += ",rsize=4"
    listening = start_pump(server, "listen", server.address, 4 * MIB, 4 * MIB)
    start_pump(client, "connect", server.address, 4 * MIB, 4 * MIB).wait()
    listening.wait()


@pytest.mark.parametrize("victim", [0, 1], ids=["server", "client"])
def test_a_memif_peer_that_dies_in_full_flow_is_a_reset(memif, victim):
    server, client = memif
    pumps = [start_pump(server, "listen", server.address, 1 << 40, 1 << 40),
             start_pump(client, "connect", server.address, 1 << 40, 1 << 40)]
    for pump in pumps:
        pump.wait_for_output("pump: connected")
    pumps[victim].send_signal(signal.SIGKILL)
    assert "Connection reset by peer" in pumps[1 - victim].wait(status=1).stderr
