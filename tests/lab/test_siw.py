"""weft against Linux siw, in both roles."""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations, product

import pytest

from harness.ports import free_port
from support.capture import capture, dissect

ROLES = ["client", "server"]  # weft's.


@dataclass(frozen=True)
class Terms:
    crc: bool
    mode: str  # "revision 1", or in revision 2, "client-server" or "peer-to-peer".
    ip: int
    mtu: int

    def __str__(self):
        return f"crc {'on' if self.crc else 'off'}, {self.mode}, IPv{self.ip}, MTU {self.mtu}"


# Emulation is slow. Of the 24 combinations, these six hold every pair of values.
PAIRWISE = [
    Terms(True, "revision 1", 4, 1500),
    Terms(False, "revision 1", 6, 9000),
    Terms(True, "client-server", 6, 9000),
    Terms(False, "client-server", 4, 1500),
    Terms(True, "peer-to-peer", 4, 9000),
    Terms(False, "peer-to-peer", 6, 1500),
]


def test_the_matrix_holds_every_pair():
    for one, other in combinations(("crc", "mode", "ip", "mtu"), 2):
        pairs = {(getattr(terms, one), getattr(terms, other)) for terms in PAIRWISE}
        assert len(pairs) == len({first for first, _ in pairs}) * len({second for _, second in pairs})


class Pairing:
    """Runs a server and a client: one of them on weft and the other on siw."""

    def __init__(self, lab, role, terms):
        self.lab, self.role, self.terms = lab, role, terms
        revision = 1 if terms.mode == "revision 1" else 2
        peer_to_peer = terms.mode == "peer-to-peer"
        lab.set_mtu(terms.mtu)
        lab.set_siw_options(mpa_version=revision, mpa_crc_required=terms.crc, peer_to_peer=peer_to_peer)
        lab.host.settings.update({
            "mpa.revision": revision, "mpa.crc": terms.crc, "mpa.rtr": "read" if peer_to_peer else "none"})
        # Emulation widens the window in which siw overlooks an FPDU.
        lab.host.settings["mpa.settle"] = "100ms"
        server = lab.host if role == "server" else lab.guest
        self.address = server.address if terms.ip == 4 else server.address6

    def start_server(self, command, port):
        if self.role == "server":
            return self.lab.host.start(*command).wait_for_listener(port)
        return self.lab.guest.serve(*command, port=port)

    def run_client(self, command, status=0):
        start = self.lab.guest.spawn if self.role == "server" else self.lab.host.start
        return start(*command).wait(status)


@pytest.mark.parametrize("role", ROLES)
def test_rping_with_the_defaults_of_both(siw, port, role):
    server, client = (siw.host, siw.guest) if role == "server" else (siw.guest, siw.host)
    rping = ["rping", "-a", server.address, "-p", port, "-C", 5, "-V", "-v"]
    if role == "server":
        listener = server.start(*rping, "-s").wait_for_listener(port)
        pinged = client.spawn(*rping, "-c").wait()
    else:
        listener = server.serve(*rping, "-s", port=port)
        pinged = client.run(*rping, "-c")
    assert "rdma-ping-4" in pinged.stdout and "rdma-ping-4" in listener.wait(None).stdout


def check_rping(pairing, port):
    rping = ["rping", "-a", pairing.address, "-p", port, "-S", 20_001, "-C", 3, "-V"]
    # On siw, a server of revision 1 can Read only with a QP of its own.
    own_qp = ["-q"] if pairing.terms.mode == "revision 1" and pairing.role == "client" else []
    pairing.start_server([*rping, "-s", *own_qp], port)
    client = pairing.run_client([*rping, "-c", "-v"])
    assert client.stdout.count("ping data") == 3 and "mismatch" not in client.stderr


@contextmanager
def dropping(host, packets):
    chains = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; {packets} drop; }}\n"
        for hook in ("input", "output"))
    host.as_root("nft", f"table inet dropping {{\n{chains}}}")
    try:
        yield
    finally:
        host.as_root("nft", "delete table inet dropping")


def check_ucmatose(pairing, port):
    # Its server sends first, which only peer-to-peer mode allows.
    messages = 10 if pairing.terms.mode == "peer-to-peer" else 0
    ucmatose = ["ucmatose", "-p", port, "-c", 2, "-C", messages, "-S", 1001]
    server = pairing.start_server([*ucmatose, "-b", pairing.address], port)
    if pairing.role == "server" and messages == 0:
        # With no data, the server closes right after its replies, and siw fails a connection whose FIN
        # arrives before it has read the reply.
        with dropping(pairing.lab.host, "tcp flags & fin == fin"):
            client = pairing.lab.guest.spawn(*ucmatose, "-s", pairing.address)
            server.wait()
            pairing.lab.guest.shell(
                f"until [ $(ss -Htn dport = :{port} | grep -c '^ESTAB *0 ') = 2 ]; do sleep 0.1; done")
    else:
        client = pairing.run_client([*ucmatose, "-s", pairing.address])
    for process in (client.wait(), server.wait()):
        assert "return status 0" in process.stdout
        assert ("data transfers complete" in process.stdout) == (messages != 0)


def check_perftest(pairing, port, operation):
    perftest = [f"ib_{operation}_bw", "-R", "-F", "-p", port, "-s", 20_000, "-n", 200]
    server = pairing.start_server(perftest, port)
    client = pairing.run_client([*perftest, pairing.address], status=None)
    on_weft, on_siw = (server, client) if pairing.role == "server" else (client, server)
    assert re.search(r"^ 20000 +200 ", client.stdout, re.MULTILINE), client.describe()
    on_weft.wait()
    # siw fails a Send that it has sent whole, if the peer's close overtakes its bookkeeping.
    assert on_siw.wait(None).status == 0 or "Failed to close connection" in on_siw.stderr, on_siw.describe()


def ulpdu_limits(terms):
    """weft's and siw's, with TCP's timestamps on. siw rounds the MSS down to 8 bytes."""
    mss = terms.mtu - (20 if terms.ip == 4 else 40) - 32
    return {mss - mss % 4 - 6, mss - mss % 8 - 6}


def check_data(pairing, port):
    build, terms = pairing.lab.host.build, pairing.terms
    payloads = [limit - header for limit in ulpdu_limits(terms) for header in (14, 18)]
    edges = {count * payload + beside for payload, count, beside in product(payloads, (1, 2), (-1, 0, 1))}
    sizes = sorted({0, 1} | edges)
    with capture(pairing.lab.host, f"tcp port {port}") as path:
        pairing.start_server([build / "tools/cli/probe/target", port, pairing.address], port)
        client = pairing.run_client([build / "tests/interop/compare", pairing.address, port, *sizes])
    assert client.stdout.count("bytes agree") == len(sizes)

    # The sizes lie beside each side's real limit, and the terms on the wire are those that the test names.
    fields = ["ulpdulength", "crc_flag", "rev", "privatedata"]
    packets = dissect(path, "iwarp_mpa", ["tcp.srcport", *(f"iwarp_mpa.{field}" for field in fields)])
    from_server = [packet for packet in packets if packet["tcp.srcport"] == [str(port)]]
    from_client = [packet for packet in packets if packet["tcp.srcport"] != [str(port)]]
    for side in (from_server, from_client):
        lengths = [int(length) for packet in side for length in packet["iwarp_mpa.ulpdulength"]]
        assert max(lengths) in ulpdu_limits(terms)
    crc, revision, data = (from_server[0][f"iwarp_mpa.{field}"][0] for field in fields[1:])
    mode = "revision 1" if revision == "1" else "peer-to-peer" if data[0] >= "8" else "client-server"
    assert (crc == "1", mode) == (terms.crc, terms.mode)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("terms", PAIRWISE, ids=str)
def test_stock_programs_and_data(siw, terms, role):
    pairing = Pairing(siw, role, terms)
    check_rping(pairing, free_port())
    check_ucmatose(pairing, free_port())
    check_data(pairing, free_port())
    if terms.ip == 4:  # Debian 12's perftest has no IPv6.
        # Its client connects a second time, and does not wait for the server to listen again. With the
        # refusal lost, TCP does the waiting.
        with dropping(siw.host, "tcp flags & rst == rst tcp sequence 0"):
            for operation in ("send", "write", "read"):
                check_perftest(pairing, free_port(), operation)


def test_weft_runs_in_a_guest_whose_kernel_has_rdma(siw, port):
    assert "siw0" in siw.guest.spawn("ibv_devices").wait().stdout
    devices = siw.guest.run("ibv_devices").stdout
    assert "weft0" in devices and "siw0" not in devices
    rping = ["rping", "-a", "127.0.0.1", "-p", port, "-C", 3, "-V", "-v"]
    _, client = siw.guest.run_pair([*rping, "-s"], [*rping, "-c"], port)
    assert "rdma-ping-2" in client.stdout


@pytest.mark.parametrize("role", ROLES)
def test_the_port_mapper_with_debians_iwpmd(siw, port, role):
    """siw keeps its ports, so iwpmd's answers change nothing; but the whole exchange takes place."""
    siw.guest.spawn("iwpmd", "--systemd")
    siw.guest.shell("until ss -Hlun | grep -q :3935; do sleep 0.1; done")
    pairing = Pairing(siw, role, Terms(True, "client-server", 4, 1500))
    siw.host.settings["port_mapper.query"] = "first"
    rping = ["rping", "-a", pairing.address, "-p", port, "-C", 1, "-V"]
    with capture(siw.host, "udp port 3935") as path:
        pairing.start_server([*rping, "-s"], port)
        pairing.run_client([*rping, "-c"])
    messages = [
        (packet["ip.src"][0] == pairing.address, bytes.fromhex(packet["udp.payload"][0]))
        for packet in dissect(path, "udp", ["ip.src", "udp.payload"])]
    request, accept, ack = (False, 0x04), (True, 0x14), (False, 0x24)
    assert {(from_server, message[0]) for from_server, message in messages} == {request, accept, ack}
    assert {int.from_bytes(message[4:6], "big") for _, message in messages} == {port}
