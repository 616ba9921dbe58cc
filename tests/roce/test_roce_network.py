"""Many processes on one UDP port, lossy links, bad packets, and what others make of our packets."""

import os
import re
import signal
import socket
import struct
import time
from dataclasses import replace

import pytest

from harness import perftest
from harness.ports import free_port
from support.capture import capture, dissect
from support.flow import RETRIES_EXCEEDED, set_receive_buffers
from support.paths import resident_in_rings
from support.roce import UDADDY_PORT, counters, gid_index, icrc, ip_packets, on_roce
from support.stage import IS_ROOT, USER_ID


class Peer:
    """Drives tests/roce/peer."""

    def __init__(self, host, port=None, **how):
        self.address = host.address
        self.port = port or free_port()
        self.process = host.start(host.build / "tests/roce/peer", self.address, self.port, **how)
        self.commands = 0

    def ready(self):
        self.process.wait_for_listener(self.port)
        return self

    def tell(self, command):
        """Returns a function that waits for the answer."""
        self.commands += 1
        pattern = re.compile(rf"^{self.commands}: (.*)\n", re.MULTILINE)
        self.process.send_line(command)

        def answer():
            self.process.wait_until(lambda: pattern.search(self.process.stdout), f"an answer to {command}")
            return pattern.search(self.process.stdout)[1]
        return answer

    def talk(self, other, rounds=1):
        return self.tell(f"talk {other.address} {other.port} {rounds}")

    def count(self):
        return int(self.tell("count")())


def all_ok(answers):
    return [answer() for answer in answers] == ["ok"] * len(answers)


def test_eight_processes_talk_all_to_all_while_one_is_killed_and_restarted(roce):
    # They start at once, so they race to found the group. Each talks to itself too.
    peers = [peer.ready() for peer in [Peer(roce) for _ in range(8)]]
    assert all_ok([one.talk(other) for one in peers for other in peers])

    victim, *others = sorted(peers, key=lambda peer: peer.process.pid)
    busy = [one.talk(other, 10) for one in others for other in others]
    victim.process.kill()
    successor = Peer(roce, victim.port).ready()
    assert all_ok(busy)
    assert [answer() for answer in [one.talk(victim) for one in others]] == [RETRIES_EXCEEDED] * 7

    peers = [successor, *others]
    assert all_ok([one.talk(other) for one in peers for other in peers])
    assert [peer.count() for peer in peers] == [8] + [8 + 70 + 8] * 7


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_64_processes_all_to_all_keep_under_64_mib_of_rings_each(roce, protocol):
    roce.settings |= {"protocol": protocol, "transport": "auto"}
    peers = [peer.ready() for peer in [Peer(roce) for _ in range(64)]]
    for other in peers:
        assert all_ok([one.talk(other, 6) for one in peers if one is not other])
    largest = max(resident_in_rings(peer.process) for peer in peers)
    print(f"{largest / 2**20:.1f} MiB")
    assert 2**23 < largest <= 2**26


def test_the_limit_of_processes_is_reached_and_a_place_comes_free(roce):
    roce.settings["roce.max_processes"] = 2
    first = Peer(roce).ready()
    second = Peer(roce).ready()
    assert "roce.max_processes is 2" in Peer(roce).process.wait(status=1).stderr
    first.process.kill()
    assert Peer(roce).talk(second)() == "ok"


def test_a_stopped_process_holds_nobody_up(roce):
    stopped = Peer(roce).ready()
    running = Peer(roce).ready()
    stopped.process.send_signal(signal.SIGSTOP)
    assert Peer(roce).talk(running)() == "ok"


def test_a_port_has_one_listener_and_an_empty_one_rejects(roce, port):
    first = Peer(roce).ready()
    assert "Address already in use" in Peer(roce, first.port).process.wait(status=1).stderr
    assert "Connection refused" in first.tell(f"talk {roce.address} {port} 1")()


@pytest.mark.skipif(not IS_ROOT, reason="a second user needs root")
def test_two_users_run_at_once(roce, host):
    other_user = {"user": USER_ID - 1}
    ours = Peer(roce).ready()
    complaint = Peer(roce, **other_user).process.wait(status=1).stderr
    assert "by another user" in complaint and "set roce.udp_port" in complaint
    elsewhere = on_roce(host)
    theirs = Peer(elsewhere, **other_user).ready()
    assert all_ok([Peer(roce).talk(ours, 20), Peer(elsewhere, **other_user).talk(theirs, 20)])


def test_a_port_that_another_program_holds_is_explained(roce):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
        holder.bind((roce.address, roce.settings["roce.udp_port"]))
        assert "set roce.udp_port" in Peer(roce).process.wait(status=1).stderr


def test_a_large_write_does_not_drown_in_a_small_socket_buffer(roce_network, port):
    a = roce_network.a
    server, client = perftest.commands("ib_write_bw", ["-s", "8M", "-n", 8], port)
    # With a core of its own, or the right to preempt the sender, the receiver may keep up and lose nothing.
    in_turns = ["taskset", "-c", min(os.sched_getaffinity(0)), "chrt", "--batch", 0]
    receiver = a.start(*in_turns, *server).wait_for_listener(port)
    set_receive_buffers(receiver, 50_000)
    sender = a.run(*in_turns, *client, settings={"log": "info"})
    packets = 8 * 2048
    assert 0 < counters(sender.stderr)["retransmission"] < packets


def lose(network, percent):
    chance = f"numgen random mod 100 lt {percent}" if percent < 100 else ""
    for host in (network.a, network.b):
        host.as_root("nft", f"""add table inet loss
            add chain inet loss in {{ type filter hook input priority 0; }}
            add rule inet loss in udp dport 4791 {chance} drop""")


@pytest.mark.parametrize("percent", [1, 5])
def test_two_clients_deliver_exact_data_despite_loss(roce_network, port, percent):
    a, b = roce_network.a, roce_network.b
    for host in (a, b):
        host.settings.update({"log": "info", "roce.gso": False})  # So that packets are lost one by one.
    lose(roce_network, percent)
    server = Peer(a).ready()
    clients = [Peer(b), Peer(b)]
    assert all_ok([client.talk(server, 30) for client in clients])
    assert server.count() == 60
    assert all(counters(client.process.wait().stderr)["retransmission"] > 0 for client in clients)

    rping = ["rping", "-a", a.address, "-p", port, "-C", 30, "-S", 9000, "-V"]
    a.start(*rping, "-s").wait_for_listener(port)
    assert "rdma-ping-29" in b.run(*rping, "-c", "-v").stdout


@pytest.mark.parametrize("family, rule", [
    ("address", "ip ecn ect0 ip ecn set ce"),
    ("address6", "ip6 ecn ect0 @nh,0,16 set 0x6030"),  # nft 1.0.6's `ip6 ecn set` changes nothing.
], ids=["ipv4", "ipv6"])
def test_a_congestion_mark_comes_back_as_a_notification(roce_network, family, rule):
    a, b = (replace(host, address=getattr(host, family)) for host in (roce_network.a, roce_network.b))
    a.as_root("nft", f"""add table inet mark_them
        add chain inet mark_them in {{ type filter hook prerouting priority 0; }}
        add rule inet mark_them in udp dport 4791 {rule}""")
    client = Peer(b, settings={"log": "info"})
    assert client.talk(Peer(a).ready(), 3)() == "ok"
    assert counters(client.process.wait().stderr)["cnp_received"] > 0


def test_link_local_addresses_connect(roce_network):
    a, b = roce_network.a, roce_network.b
    for number, host in enumerate((a, b), 1):
        host.as_root("ip", "address", "add", f"fe80::{number}/64", "dev", host.interface, "nodad")
    server = Peer(replace(a, address=f"fe80::1%{a.interface}")).ready()
    assert Peer(replace(b, address="::")).talk(server)() == "ok"


def test_total_loss_ends_in_an_error_without_spinning(roce_network):
    server = Peer(roce_network.a).ready()
    client = Peer(roce_network.b, settings={"roce.setup_timeout": "3s"})
    assert client.talk(server)() == "ok"
    lose(roce_network, 100)
    cpu, start = client.process.cpu_seconds(), time.monotonic()
    assert client.talk(server)() == RETRIES_EXCEEDED
    assert client.process.cpu_seconds() - cpu < 0.1 * (time.monotonic() - start)
    assert "timed out" in client.talk(server)()
    assert "did not answer on UDP port 4791" in client.process.stderr


def test_bad_packets_are_dropped_and_counted(roce):
    peer = Peer(roce, settings={"log": "info"}).ready()
    destination = (roce.address, roce.settings["roce.udp_port"])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind((roce.address, 0))

        def send(opcode, qp, body, pkey=0xFFFF, damage=0):
            packet = struct.pack(">BxHII", opcode, pkey, qp, 0) + body
            size = 8 + len(packet) + 4
            ip = struct.pack(">BxHHHxBxx", 0x45, 20 + size, 0, 0x4000, 17)
            ip += socket.inet_aton(roce.address) * 2
            crc = icrc(ip + struct.pack(">HHHxx", sender.getsockname()[1], destination[1], size) + packet)
            sender.sendto(packet + bytes([crc[0] ^ damage]) + crc[1:], destination)

        management = struct.pack(">II", 0x80010000, 1)
        ours = 0x010000
        sender.sendto(b"", destination)
        send(0x04, ours, bytes(8), damage=1)
        send(0x04, ours, bytes(8), pkey=1)
        send(0x04, ours, bytes(8))
        send(0xE0, ours, bytes(8))
        send(0x0A, ours, bytes(8))
        send(0x64, 1, bytes(264))
        send(0x64, 1, management + bytes(256))
    assert peer.talk(peer)() == "ok"  # Its packets queue behind those.
    counted = counters(peer.process.wait().stderr)
    expected = {"bad_length": 2, "bad_icrc": 1, "bad_pkey": 1, "no_such_qp": 1, "bad_header": 1,
                "bad_qkey": 1, "bad_cm_message": 1}
    assert {name: counted.get(name) for name in expected} == expected


@pytest.mark.parametrize("family", ["address", "address6"])
def test_tshark_dissects_our_packets_and_every_icrc_is_right(roce_network, port, family):
    a, b = (replace(host, address=getattr(host, family)) for host in (roce_network.a, roce_network.b))
    # The kernel then cuts each GSO send into packets, and numbers them, before the capture.
    for host in (a, b):
        host.as_root("ethtool", "-K", host.interface, "tx", "off", "tx-udp-segmentation", "off")
    with capture(a, "udp port 4791") as path:
        server = Peer(a).ready()
        client = Peer(b)
        assert client.talk(server)() == "ok"
        assert "refused" in client.tell(f"talk {a.address} {port} 1")()
        udaddy = a.start("udaddy", "-C", 1, "-b", a.address).wait_for_listener(UDADDY_PORT)
        b.run("udaddy", "-C", 1, "-s", a.address)
        udaddy.wait()
        client.process.wait()
        pingpong = ["ibv_uc_pingpong", "-p", port, "-g", gid_index(a, a.address), "-n", 1, "-e"]
        listener = a.start(*pingpong).wait_for_listener(port)
        b.run(*pingpong, roce_network.a.address)
        listener.wait()

    packets = ip_packets(path.read_bytes())
    assert len(packets) > 200 and all(icrc(packet[:-4]) == packet[-4:] for packet in packets)
    assert family == "address6" or any(packet[4:6] != bytes(2) for packet in packets), "GSO was not used"

    fields = ["infiniband.bth.opcode", "infiniband.mad.attributeid", "infiniband.cm.req.serviceid.dport",
              "_ws.malformed"]
    rows = dissect(path, "udp", fields, "-o", "infiniband.try_heuristic_first:FALSE")
    opcodes, messages, ports, malformed = ({value for row in rows for value in row[key]} for key in fields)
    assert len(rows) == len(packets) and not malformed
    assert set(map(int, opcodes)) >= {6, 7, 8, 12, 13, 14, 15, 17, 18, 20, 32, 33, 34, 100}
    assert {int(message, 0) for message in messages} >= {0x10, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18}
    assert {int(number, 0) for number in ports} == {server.port, port}
