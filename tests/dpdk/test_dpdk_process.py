"""What a kernel would do for a process, and DPDK leaves to weft."""

import signal

import pytest


def start_idle_connection(wire, port):
    program = wire.a.build / "tools/soak/soak_node"
    nodes = [host.start(program, wire.a.address, port, 64, user=0) for host in (wire.a, wire.b)]
    for node, order in zip(nodes, ["listen", "open 1"]):
        node.send_line(order)
        node.wait_for_output('"answer": 1')
    assert '"established": 1' in nodes[1].stdout
    return nodes


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_caught_signal_tells_the_peer_and_still_ends_the_process(wire, port, number):
    """The peer is on Linux's TCP, which would wait for ever."""
    wire.a.settings["dpdk.catch_signals"] = True
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)  # A job in the background inherits SIG_IGN.
    try:
        server, client = start_idle_connection(wire, port)
    finally:
        signal.signal(signal.SIGINT, before)
    server.send_signal(number)
    client.send_line("settle")
    client.wait_for_output('"ended": 1')
    assert server.has_exited(within=120) and server.wait(status=None).status == -number


@pytest.mark.parametrize("name, variant", [("close_all", ["closefrom"]), ("replace", [])])
def test_the_ports_descriptors_are_sheltered(wire, port, name, variant):
    program = wire.a.build / "tests/trust/scenarios"
    process = wire.a.start(program, wire.a.address, port, name, *variant, user=0).wait()
    assert "done" in process.stdout
