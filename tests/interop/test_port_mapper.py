"""The port mapper, against a script that lays messages out as iwpmd's source does. UDP 3935 is a fixed port,
so each test has network namespaces of its own."""

import select
import socket
import struct
from collections import namedtuple
from contextlib import contextmanager

import pytest

from interop.probing import report_of, start_probe, start_target

MAPPER_PORT = 3935
REQUEST, ACCEPT, ACK, REJECT = range(4)
NO_ANSWERS = {"port_mapper.answer": False}
LAYOUT = struct.Struct(">BBHHHQ16s16s")
Fields = namedtuple(
    "Fields", "magic time mapped_initiator_port listener_port initiator_port handle initiator listener")


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def packed(address):
    return socket.inet_pton(family_of(address), address).ljust(16, b"\0")


def magic(kind, address):
    return kind << 4 | (6 if ":" in address else 4)


def fields_of(datagram):
    return Fields(*LAYOUT.unpack_from(datagram))


@contextmanager
def udp_socket(host, address, port=0):
    with host.entered():
        made = socket.socket(family_of(address), socket.SOCK_DGRAM)
    with made:
        made.settimeout(60)
        made.bind((address, port))
        yield made


def client(address, port):
    return "rping", "-c", "-a", address, "-p", port, "-C", 1, "-V"


def grant(mapper, address, asked_port, mapped_port):
    """Accepts one request, and returns it."""
    datagram, sender = mapper.recvfrom(100)
    request = fields_of(datagram)
    assert len(datagram) == 64 and datagram[48:] == request.initiator
    assert (request.magic, request.time, request.listener, request.listener_port) == (
        magic(REQUEST, address), 0, packed(address), asked_port)
    assert request.mapped_initiator_port == request.initiator_port != 0
    accept = request._replace(
        magic=magic(ACCEPT, address), mapped_initiator_port=0, listener_port=mapped_port)
    # Neither noise nor another query's answer may be taken for ours.
    mapper.sendto(b"noise", sender)
    mapper.sendto(LAYOUT.pack(*accept._replace(handle=request.handle ^ 1, listener_port=1)), sender)
    mapper.sendto(LAYOUT.pack(*accept), sender)
    return request, LAYOUT.pack(*accept._replace(magic=magic(ACK, address)))


def datagrams_waiting(mapper):
    datagrams = []
    while select.select([mapper], [], [], 0)[0]:
        datagrams.append(mapper.recv(100))
    return datagrams


def ping_through(mapper, host, address, settings):
    """Maps port 7000 to 7001. On a loaded machine the script can be slower than the client is patient."""
    for _ in range(10):
        datagrams_waiting(mapper)
        pinging = host.start(*client(address, 7000), settings=settings)
        request, ack = grant(mapper, address, 7000, 7001)
        if pinging.wait(None).status == 0:
            return request, ack
    pytest.fail("the client never reached the mapped port")


@pytest.mark.parametrize("which", ["address", "address6"])
def test_a_refused_connection_goes_on_to_the_mapped_port(network, which):
    address = getattr(network.a, which)
    network.a.start("rping", "-s", "-a", address, "-p", 7001, settings=NO_ANSWERS).wait_for_listener(7001)
    with udp_socket(network.a, address, MAPPER_PORT) as mapper:
        request, ack = ping_through(mapper, network.b, address, {})
        assert datagrams_waiting(mapper)[-1:] == [ack]
    assert request.initiator == packed(getattr(network.b, which))


def test_asking_first_passes_over_whatever_has_the_unmapped_port(network):
    address = network.a.address
    network.a.start("rping", "-s", "-p", 7001, settings=NO_ANSWERS).wait_for_listener(7001)
    with network.a.entered():
        silent = socket.create_server((address, 7000))
    with silent, udp_socket(network.a, address, MAPPER_PORT) as mapper:
        ping_through(mapper, network.b, address, {"port_mapper.query": "first"})


@pytest.mark.parametrize("query, requests", [("when_refused", 3), ("first", 3), ("never", 0)])
def test_a_silent_mapper_is_asked_three_times_at_most(network, query, requests):
    with udp_socket(network.a, network.a.address, MAPPER_PORT) as mapper:
        refused = network.b.run(
            *client(network.a.address, 7000), settings={"port_mapper.query": query}, status=None)
        assert "RDMA_CM_EVENT_REJECTED" in refused.stderr
        assert len(datagrams_waiting(mapper)) == requests


def udp_counter(host, name):
    names, values = (
        line.split() for line in host.as_root("grep", "^Udp:", "/proc/net/snmp").stdout.splitlines())
    return int(values[names.index(name)])


def test_on_loopback_with_no_mapper_one_datagram_settles_it(network):
    assert "RDMA_CM_EVENT_REJECTED" in network.a.run(*client("127.0.0.1", 7000), status=None).stderr
    assert udp_counter(network.a, "NoPorts") == 1


def ask(asker, own_address, address, port):
    handle = 0x1122_3344_5566_7788
    request = Fields(
        magic(REQUEST, address), 0, 5001, port, 5000, handle, packed(own_address), packed(address))
    asker.sendto(LAYOUT.pack(*request) + packed(own_address), (address, MAPPER_PORT))
    answer = asker.recv(100)
    kind = answer[0] >> 4
    assert answer == LAYOUT.pack(*request._replace(magic=magic(kind, address), mapped_initiator_port=0))
    return kind


def wait_for_mapper(host, server):
    server.wait_until(lambda: f":{MAPPER_PORT}" in host.as_root("ss", "-Hlun").stdout, "the mapper's port")


@pytest.mark.parametrize("bound, which", [
    ("0.0.0.0", "address"), ("192.0.2.1", "address"), ("::", "address6"), ("::", "address")])
def test_a_listener_answers_for_its_port_and_rejects_others(network, bound, which):
    own, address = getattr(network.b, which), getattr(network.a, which)
    wait_for_mapper(
        network.a, network.a.start("rping", "-s", "-a", bound, "-p", 7000).wait_for_listener(7000))
    with udp_socket(network.b, own) as asker:
        for junk in (b"", bytes(64), b"\xff" * 48, bytes([magic(ACK, address)]) + bytes(47), bytes(2000)):
            asker.sendto(junk, (address, MAPPER_PORT))
        assert [ask(asker, own, address, port) for port in (7000, 7001)] == [ACCEPT, REJECT]


@pytest.mark.parametrize("address, settings", [("127.0.0.1", {}), ("0.0.0.0", NO_ANSWERS)])
def test_a_listener_on_loopback_or_told_not_to_leaves_the_port_alone(network, address, settings):
    server = network.a.start("rping", "-s", "-P", "-a", address, "-p", 7000, settings=settings)
    server.wait_for_listener(7000)
    network.a.run(*client("127.0.0.1", 7000))
    assert network.a.as_root("ss", "-Hlun").stdout == ""


def test_a_listener_takes_the_port_once_it_is_free(network):
    with udp_socket(network.a, "0.0.0.0", MAPPER_PORT):
        server = start_target(network.a, 7000)
        network.b.run(*client(network.a.address, 7000))
    wait_for_mapper(network.a, server)
    with udp_socket(network.b, network.b.address) as asker:
        assert ask(asker, network.b.address, network.a.address, 7000) == ACCEPT


def test_the_probe_asks_the_mapper_too(network):
    address = network.a.address
    start_target(network.a, 7001, settings=NO_ANSWERS)
    with udp_socket(network.a, address, MAPPER_PORT) as mapper:
        probe = start_probe(network.b, f"{address}:7000", "--only", "rdmap.send", "--timeout", "60s")
        mapper.settimeout(0.05)
        while not probe.has_exited():
            try:
                if len(mapper.recv(100, socket.MSG_PEEK)) == 64:
                    grant(mapper, address, 7000, 7001)
                else:
                    mapper.recv(100)
            except TimeoutError:
                continue
    assert report_of(probe, status=0)["totals"]["pass"] == 1


def test_a_listening_probe_answers_queries(network):
    wait_for_mapper(network.a, start_probe(network.a, "--listen", ":7000"))
    with udp_socket(network.b, network.b.address) as asker:
        assert [ask(asker, network.b.address, network.a.address, port) for port in (7000, 7001)] == [
            ACCEPT, REJECT]
