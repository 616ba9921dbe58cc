"""Where no kernel speaks for a dead process, the survivor finds out by itself."""

import re
import signal
from dataclasses import replace

import pytest

from support.roce import counters, on_roce


def connect(node, server_host, client_host, **how):
    server, client = node(server_host, **how), node(client_host, server=server_host, **how)
    server.ask("listen")
    assert client.ask("open 1")["established"] == 1
    server.await_report(lambda now: now["established"] == 1, "being connected")
    return server, client


@pytest.mark.parametrize("victim", [0, 1], ids=["server", "client"])
def test_an_idle_roce_survivor_learns_of_a_death_on_its_host(host, node, victim):
    roce = on_roce(host, log="info")
    sides = connect(node, roce, roce)
    sides[victim].process.kill()
    node(roce).ask("open 1" if victim else "listen")  # It takes the dead one's place on the port.
    survivor = sides[1 - victim]
    survivor.await_report(lambda now: now["ended"] == 1, "being told")
    assert "ended without disconnecting" in survivor.process.stderr


def test_a_stopped_roce_peer_on_this_host_is_not_taken_for_dead(host, node):
    roce = on_roce(host, **{"roce.keepalive": "20ms"})
    server, client = connect(node, roce, roce)
    server.process.send_signal(signal.SIGSTOP)
    assert not client.process.has_exited(within=0.4)
    server.process.send_signal(signal.SIGCONT)
    report = client.ask("move 3")
    assert (report["rounds"], report["ended"]) == (3, 0)


def test_a_roce_peer_on_another_host_is_probed_until_its_host_goes(network, node):
    a, b = on_roce(network.a), on_roce(network.b, **{"roce.keepalive": "3s", "log": "info"})
    server, client = connect(node, a, b)
    assert not client.process.has_exited(within=3.5)
    report = client.ask("move 3")
    assert (report["rounds"], report["ended"]) == (3, 0)
    a.as_root("ip", "address", "flush", "dev", a.interface)
    assert client.ask("settle")["ended"] == 1
    log = client.process.wait().stderr
    assert "silent for roce.keepalive" in log and "bad_response" not in counters(log)


PATIENT = {"roce.keepalive": "24h", "log": "info"}


@pytest.mark.parametrize("family, victim, port_is", [
    ("address", 0, "closed"), ("address", 1, "held"), ("address6", 0, "held"), ("address", 1, "taken over")])
def test_a_killed_roce_peer_on_another_host_is_reported_by_that_host(network, port, family, victim, port_is):
    hosts = [on_roce(replace(host, address=getattr(host, family)), **PATIENT)
             for host in (network.a, network.b)]
    peer = network.a.build / "tests/roce/peer"
    if port_is == "held":  # By a process that cannot speak for the dead one.
        bystander = hosts[victim].start(peer, hosts[victim].address, port + 1).wait_for_listener(port + 1)
    sides = [host.start(peer, host.address, port).wait_for_listener(port) for host in hosts]
    talk = f"talk {hosts[0].address} {port} 1"
    sides[1].send_line(talk)
    sides[1].wait_for_output("1: ok")
    if port_is == "held":
        bystander.send_signal(signal.SIGSTOP)
    sides[victim].kill()
    if port_is == "taken over":  # Its QP has the dead one's number, and is not stale.
        successor = hosts[1].start(peer, hosts[1].address, port)
        successor.send_line(talk)
        successor.wait_for_output("1: ok")
    sides[1 - victim].wait_for_output("ended without disconnecting")


@pytest.mark.parametrize("firewall", [False, True], ids=["open", "firewall"])
def test_a_stopped_roce_peer_on_another_host_is_not_taken_for_dead(network, node, firewall):
    a, b = on_roce(network.a, **{"roce.keepalive": "0ms"}), on_roce(network.b, **PATIENT)
    a.as_root("nft", f"""add table ip probes
        add chain ip probes in {{ type filter hook input priority 0; }}
        add rule ip probes in udp dport 4791 ip length 60 counter
        add rule ip probes in udp dport != 4791 counter {"reject" if firewall else ""}""")

    def counts():
        return [int(n) for n in re.findall(r"packets (\d+)", a.as_root("nft", "list", "ruleset").stdout)]

    server, client = connect(node, a, b)
    if firewall:  # Its report is checked with an empty Write, which the peer answers.
        client.process.wait_until(lambda: counts()[0] != 0, "checking the report")
        assert client.ask("move 1")["rounds"] == 1
    server.process.send_signal(signal.SIGSTOP)
    if firewall:
        assert not client.process.has_exited(within=2)
    else:
        client.process.wait_until(lambda: counts()[1] >= 2, "probing twice")
    server.process.send_signal(signal.SIGCONT)
    assert client.ask("move 3")["ended"] == 0


@pytest.mark.parametrize("survivor", [0, 1], ids=["server", "client"])
def test_an_idle_iwarp_connection_outlasts_a_stopped_peer_but_not_its_host(network, node, survivor):
    sides = connect(node, network.a, network.b, settings={"mpa.keepalive": "2s"})
    sides[1 - survivor].process.send_signal(signal.SIGSTOP)
    assert not sides[survivor].process.has_exited(within=2.5) and sides[survivor].ask("report")["ended"] == 0
    lost = (network.b, network.a)[survivor]
    lost.as_root("ip", "address", "flush", "dev", lost.interface)
    sides[survivor].await_report(lambda now: now["ended"] == 1, "being told")
    assert "broke: Connection timed out" in sides[survivor].process.stderr
