"""Where no kernel speaks for a dead process, the survivor finds out by itself."""

import signal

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


def test_a_roce_peer_on_another_host_is_probed_until_it_dies(network, node):
    a, b = on_roce(network.a), on_roce(network.b, **{"roce.keepalive": "3s", "log": "info"})
    server, client = connect(node, a, b)
    assert not client.process.has_exited(within=3.5)
    report = client.ask("move 3")
    assert (report["rounds"], report["ended"]) == (3, 0)
    server.process.kill()
    assert client.ask("settle")["ended"] == 1
    log = client.process.wait().stderr
    assert "silent for roce.keepalive" in log and "bad_response" not in counters(log)
