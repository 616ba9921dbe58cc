"""What a card and a lossless fabric would do: no loss or delay of weft's own making fails a request."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.flow import (RETRIES_EXCEEDED, SO_RCVBUFFORCE, USUAL_RMEM_MAX, Flow, check_last_ack,
                          check_troubled_qps, pair, set_receive_buffers)


def udp_drops(process):
    sockets = {os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir()}
    rows = [line.split() for name in ("udp", "udp6")
            for line in Path(f"/proc/{process.pid}/net/{name}").read_text().splitlines()[1:]]
    return sum(int(row[-1]) for row in rows if f"socket:[{row[9]}]" in sockets)


def slow_down(host, limit):
    host.as_root(*f"tc qdisc add dev {host.interface} root tbf rate 100mbit burst 80kb limit {limit}".split())


@pytest.mark.parametrize("how", ["_exit", "exec", "kill"])
@pytest.mark.parametrize("operation", ["send", "write"])
def test_a_receiver_that_leaves_at_once_has_acknowledged(path, roce, operation, how):
    check_last_ack(roce, roce, operation, how)


def test_an_ack_passes_the_data_that_waits_for_the_link(roce_network):
    slow_down(roce_network.a, "64mb")
    receiver, sender = pair(roce_network.a, roce_network.b, qps=9)
    sender.ask("read", 400, 1 << 20, qps=range(1, 9))
    receiver.ask("receive", 1, 64, qps=range(1))
    receiver.ask("leave", "kill")
    sender.ask("send", 1, 64, qps=range(1))
    assert sender.ask("await", 1, qps=range(1)) == "ok"


@pytest.mark.parametrize("limit", ["64mb", "100kb"], ids=["socket-fills", "interface-fills"])
@pytest.mark.parametrize("service, times, size", [("uc", 130, 70_001), ("ud", 4000, 1000)])
def test_unreliable_sends_wait_for_a_slow_link_even_at_exit(roce_network, service, times, size, limit):
    slow_down(roce_network.b, limit)
    receiver, sender = pair(roce_network.a, roce_network.b, service=service)
    set_receive_buffers(receiver.process, 32 << 20, SO_RCVBUFFORCE)
    receiver.ask("receive", times, size + 40)
    sender.ask("send", times, size)
    assert sender.ask("await", times) == "ok"
    assert "send_failed" not in sender.counters()
    assert receiver.ask("await", times) == "ok"


@pytest.mark.parametrize("how", ["_exit", "exec"])
def test_unreliable_sends_leave_before_their_process_does(roce_network, how):
    slow_down(roce_network.b, "100kb")
    receiver, sender = pair(roce_network.a, roce_network.b, service="uc")
    set_receive_buffers(receiver.process, 32 << 20, SO_RCVBUFFORCE)
    receiver.ask("receive", 40, 30_000)
    sender.ask("send", 40, 30_000)
    assert sender.ask("quit", 40, how) == "ok"
    assert receiver.ask("await", 40) == "ok"


@pytest.mark.parametrize("operation", ["write", "read"])
def test_reliable_requests_and_responses_wait_for_a_slow_link(roce_network, operation):
    slow_down(roce_network.a if operation == "read" else roce_network.b, "100kb")
    # A CNP makes a requester ask again in case of loss. Without them, only real loss does.
    roce_network.b.as_root("nft", """add table inet quiet
        add chain inet quiet in { type filter hook input priority 0; }
        add rule inet quiet in udp dport 4791 @th,64,8 0x81 drop""")
    server, client = pair(roce_network.a, roce_network.b, qps=12)
    for side in (server, client):
        set_receive_buffers(side.process, 32 << 20, SO_RCVBUFFORCE)
    client.ask(operation, 2, 150_000)
    assert client.ask("await", 2) == "ok"
    assert "retransmission" not in client.counters() and "send_failed" not in server.counters()


def test_hosts_that_are_gone_cost_other_peers_no_packet(roce_network):
    """One sends ICMP errors back, and the packets for two others stay in the socket while ARP asks."""
    a, b = roce_network.a, roce_network.b
    receiver, sender = Flow(a, "uc"), Flow(b, "uc", qps=4)
    sender.connect(receiver)
    subnet = a.address.rpartition(".")[0]
    a.as_root("ip", "address", "add", f"{subnet}.201/32", "dev", a.interface)
    a.as_root("nft", f"""add table inet closed
        add chain inet closed in {{ type filter hook input priority 0; }}
        add rule inet closed in ip daddr {subnet}.201 reject""")
    for gone in (202, 203):
        a.as_root("ip", "address", "add", f"{subnet}.{gone}/32", "dev", a.interface)
    for qp in (1, 2, 3):
        sender.ask("connect", f"{subnet}.{200 + qp}", 0, 0, 1 << 16, qps=range(qp, qp + 1))
    for gone in (202, 203):
        a.as_root("ip", "address", "delete", f"{subnet}.{gone}/32", "dev", a.interface)
        b.as_root("ip", "neighbour", "flush", "to", f"{subnet}.{gone}")
    receiver.ask("receive", 20, 5000)
    sender.ask("send", 20, 5000)
    assert sender.ask("await", 20) == "ok"
    assert receiver.ask("await", 20) == "ok"


@pytest.mark.parametrize("trouble, size", [("waiting", 8), ("waiting", 9000), ("dead", 100_000)])
def test_qps_in_trouble_do_not_hold_up_a_sound_one(path, roce, trouble, size):
    check_troubled_qps(roce, roce, trouble, size)


@pytest.fixture(params=["one-host", "two-hosts"])
def places(request):
    """Only on its own host can a sender see that its peer is slow, so only there may the timeout be short."""
    if request.param == "one-host":
        return request.getfixturevalue("roce"), request.getfixturevalue("roce"), 12
    network = request.getfixturevalue("roce_network")
    return network.a, network.b, 19


def star(places, spokes=4, qps=6):
    hub_host, spoke_host, timeout = places
    hub = Flow(hub_host, qps=spokes * qps, timeout=timeout)
    others = [hub.connect(Flow(spoke_host, qps=qps, timeout=timeout), i * qps)[1] for i in range(spokes)]
    for side in (hub, others[0]):
        set_receive_buffers(side.process, USUAL_RMEM_MAX)
    return hub, others


def test_writes_that_overflow_their_receiver_spend_no_retry(places):
    hub, others = star(places)
    with hub.stopped():
        for other in others:
            other.ask("write", 4, 300_000)
    assert [other.ask("await", 4) for other in others] == ["ok"] * len(others)
    assert sum(other.counters().get("ack_timeout", 0) for other in others) > 0


def test_read_responses_that_overflow_their_requester_spend_no_retry(places):
    hub, others = star(places)
    with ExitStack() as pauses:
        for other in others:
            pauses.enter_context(other.stopped())
        hub.ask("read", 4, 300_000)
        with hub.stopped():
            pauses.close()
            hub.process.wait_until(lambda: udp_drops(hub.process) != 0, "overflowing")
    assert hub.ask("await", 4) == "ok"
    assert hub.counters()["ack_timeout"] > 0


@pytest.mark.parametrize("fate", ["continued", "killed"])
def test_a_request_waits_for_a_peer_on_this_host_that_is_not_running(path, roce, fate):
    server, client = pair(roce, roce, timeout=12)
    with server.stopped():
        client.ask("write", 1, 100)
        client.ask("read", 1, 5000)
        assert not client.process.has_exited(within=0.2)
        if fate == "killed":
            server.process.send_signal(signal.SIGKILL)
    assert client.ask("await", 2) == ("ok" if fate == "continued" else RETRIES_EXCEEDED)


def test_a_dead_qp_fails_its_peer_although_its_process_is_behind(path, roce):
    server, client = pair(roce, roce, timeout=12)
    server.ask("break")
    set_receive_buffers(server.process, 10_000)
    with server.stopped():
        client.ask("write", 1, 300_000)
        assert client.ask("await", 1) == RETRIES_EXCEEDED


@pytest.mark.parametrize("fault", ["fault.drop", "fault.corrupt"])
def test_loss_in_the_network_still_spends_retries(places, fault):
    server, client = Flow(places[0]).connect(Flow(places[1], timeout=12, settings={fault: 1}))
    client.ask("write", 1, 100)
    assert client.ask("await", 1) == RETRIES_EXCEEDED


def test_a_buffer_that_changes_in_flight_costs_no_packet(roce):
    server, client = pair(roce, roce)
    for side in (server, client):
        side.ask("scribble")
    for operation in ("write", "read"):
        client.ask(operation, 1500, 3000)
        assert client.ask("await", 1500) == "ok"
    assert "bad_icrc" not in {**client.counters(), **server.counters()}
