"""rdma-core's own programs, unmodified, as an unprivileged user."""

import re
import socket
import time

import pytest

from harness.idle import idle_share_of_a_core
from support.capture import capture, dissect, tshark

both_pollers = pytest.mark.parametrize("poller", ["io_uring", "epoll"])


def rping(role, port, *options, address="127.0.0.1"):
    return ["rping", role, "-V", "-a", address, "-p", port, *options]


def pings_in(process):
    return [int(number) for number in re.findall(r"ping data: rdma-ping-(\d+):", process.stdout)]


def weft_lines(process):
    return re.findall(r"(?m)^weft: .*", process.stderr)


def test_ibv_devices_and_ibv_devinfo_agree(host):
    ((name, guid),) = re.findall(r"(\S+)\s+([0-9a-f]{16})", host.run("ibv_devices").stdout)
    assert name == "weft0" and int(guid, 16) != 0
    process = host.run("ibv_devinfo", "-v")
    fields = dict(re.findall(r"(?m)^\s*([^:\n]+):\t+(.+)$", process.stdout))
    assert process.stderr == ""
    assert fields["node_guid"].replace(":", "") == guid
    assert fields["transport"] == "iWARP (1)"
    assert fields["state"] == "PORT_ACTIVE (4)"
    assert fields["link_layer"] == "Ethernet"
    assert fields["board_id"] == "weft"


@both_pollers
@pytest.mark.parametrize("address, options", [
    ("127.0.0.1", []),
    ("127.0.0.1", ["-q"]),
    ("127.0.0.1", ["-S", 65535]),
    ("::1", []),
    ("::1", ["-q"]),
], ids=["ipv4", "own-qp", "largest", "ipv6", "ipv6-own-qp"])
def test_rping(host, path, port, poller, address, options):
    ends = [rping(role, port, "-v", "-C", 20, *options, address=address) for role in ("-s", "-c")]
    for end in host.run_pair(*ends, port, settings={"poller": poller}):
        assert pings_in(end) == list(range(20))
        assert weft_lines(end) == []


@both_pollers
def test_persistent_rping_serves_one_client_after_another(host, path, port, poller):
    host.settings["poller"] = poller
    server = host.start(*rping("-s", port, "-P")).wait_for_listener(port)
    for _ in range(5):
        assert pings_in(host.run(*rping("-c", port, "-v", "-C", 3))) == [0, 1, 2]
    assert not server.has_exited()


@pytest.mark.parametrize("wildcard, family", [("0.0.0.0", "address"), ("::", "address6")])
def test_rping_between_two_hosts(network, port, wildcard, family):
    options = ["-v", "-C", 5, "-S", 20_000]  # Many FPDUs at this MTU.
    server = network.a.start(*rping("-s", port, *options, address=wildcard)).wait_for_listener(port)
    client = network.b.run(*rping("-c", port, *options, address=getattr(network.a, family)))
    assert pings_in(client) == pings_in(server.wait()) == list(range(5))


@both_pollers
@pytest.mark.parametrize("options", [[], ["-m"], ["-c", 8, "-C", 20, "-S", 10_000]],
                         ids=["plain", "migrating", "many"])
def test_ucmatose(host, path, port, poller, options):
    ends = [["ucmatose", "-p", port, *options, role, "127.0.0.1"] for role in ("-b", "-s")]
    for end in host.run_pair(*ends, port, settings={"poller": poller}):
        assert "data transfers complete" in end.stdout and "return status 0" in end.stdout


@both_pollers
def test_rdma_server_and_client(host, path, port, poller):
    ends = [[program, "-s", "127.0.0.1", "-p", port] for program in ("rdma_server", "rdma_client")]
    for end in host.run_pair(*ends, port, settings={"poller": poller}):
        assert end.stdout.endswith(": end 0\n")
        assert "doesn't support IBV_SEND_INLINE" not in end.stdout


@pytest.mark.parametrize("poller, has_ring", [("io_uring", True), ("epoll", False)])
def test_the_poller_setting_is_obeyed(host, port, poller, has_ring):
    server = host.start(*rping("-s", port), settings={"poller": poller}).wait_for_listener(port)
    descriptors = host.spawn("ls", "-l", f"/proc/{server.pid}/fd").wait().stdout
    assert ("[io_uring]" in descriptors) == has_ring


def test_a_client_built_with_address_sanitizer_needs_no_setting(host, port):
    server = host.start("rdma_server", "-s", "127.0.0.1", "-p", port).wait_for_listener(port)
    client = host.run(host.build / "tests/stock/sanitized_client", port)
    assert (client.stdout, client.stderr) == ("received 16 bytes\n", "")
    server.wait()


@both_pollers
def test_an_idle_connection_costs_under_one_percent_of_a_core(host, path, port, poller):
    host.settings["poller"] = poller
    assert idle_share_of_a_core(host.start, port, seconds=1) < 0.01


def test_tshark_reads_rping_as_iwarp_with_every_crc_good(host, port):
    pings = 5
    with capture(host, f"tcp port {port}") as path:
        host.run_pair(*[rping(role, port, "-C", pings, "-S", 1001) for role in ("-s", "-c")], port)

    setup = dissect(path, "iwarp_mpa.req || iwarp_mpa.rep", ["iwarp_mpa.rev", "iwarp_mpa.crc_flag"])
    assert setup == [{"iwarp_mpa.rev": ["2"], "iwarp_mpa.crc_flag": ["1"]}] * 2

    packets = dissect(path, "iwarp_ddp_rdmap", ["iwarp_rdma.opcode"])
    opcodes = [int(opcode, 0) for packet in packets for opcode in packet["iwarp_rdma.opcode"]]
    write, read_request, read_response, send = 0, 1, 2, 3
    ready_to_receive = [read_request, read_response]
    one_ping = [send, read_request, read_response, send, send, write, send]
    assert sorted(opcodes) == sorted(ready_to_receive + pings * one_ping)

    # rping's Sends are not RPC or SMB, but tshark would try them as such.
    details = tshark(path, "-V", "--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct")
    assert details.count("(Good CRC32)") == len(opcodes)
    assert "Bad CRC32" not in details and "Malformed" not in details


def test_nobody_listening_gives_rejected(host, port):
    # With the time-out beyond the test's own, only a prompt answer can pass.
    client = host.run(*rping("-c", port), status=None, settings={"mpa.setup_timeout": "1h"})
    assert client.status > 0 and "RDMA_CM_EVENT_REJECTED" in client.stderr


def test_a_client_may_connect_just_before_its_server_listens(host, port):
    trace = ["strace", "-f", "-e", "trace=connect"]
    client = host.start(*trace, *rping("-c", port, "-v", "-C", 1), settings={"mpa.redial": "1min"})
    client.wait_until(lambda: client.stderr.count(f"htons({port})") > 5, "several attempts")
    host.run(*rping("-s", port))
    assert pings_in(client.wait()) == [0]


def test_a_silent_peer_gives_a_time_out(host, port):
    with socket.create_server(("127.0.0.1", port)):
        began = time.monotonic()
        client = host.run(*rping("-c", port), status=None, settings={"mpa.setup_timeout": "300ms"})
    assert time.monotonic() - began >= 0.3
    assert re.search(r"RDMA_CM_EVENT_(UNREACHABLE|CONNECT_ERROR), error -110", client.stderr)
    assert len(weft_lines(client)) == 1


def test_a_server_outlives_a_client_that_does_not_speak_mpa(host, port):
    server = host.start(*rping("-s", port)).wait_for_listener(port)
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        server.wait_for_output("weft: ")
    assert pings_in(host.run(*rping("-c", port, "-v", "-C", 1))) == [0]
    assert len(weft_lines(server.wait())) == 1


def test_a_killed_peer_disconnects(host, path, port):
    server = host.start("stdbuf", "-oL", *rping("-s", port, "-v")).wait_for_listener(port)
    client = host.start(*rping("-c", port, "-C", 1_000_000))
    server.wait_for_output("rdma-ping-10:")
    client.kill()
    server.wait(status=None)
    assert server.status >= 0  # It ends, and not by a signal. What it prints depends on where it was.


def test_a_port_in_use_is_reported(host, port):
    with socket.create_server(("127.0.0.1", port)):
        server = host.run(*rping("-s", port), status=None)
    assert server.status > 0 and "Address already in use" in server.stderr


@pytest.mark.parametrize("program, kind", [("ibv_ud_pingpong", "UD"), ("ibv_uc_pingpong", "UC")])
def test_iwarp_says_why_it_has_no_unreliable_queue_pairs(host, port, program, kind):
    host.settings["protocol"] = "iwarp"
    (line,) = weft_lines(host.run(program, "-p", port, status=1))
    assert kind in line and "iWARP" in line


def test_iwarp_says_why_it_cannot_connect_by_gid(host, port):
    host.settings["protocol"] = "iwarp"
    server = host.start("ibv_rc_pingpong", "-g", 0, "-p", port).wait_for_listener(port)
    host.run("ibv_rc_pingpong", "-g", 0, "-p", port, "127.0.0.1", status=1)
    (line,) = weft_lines(server.wait(status=1))
    assert "iWARP" in line and "GID" in line


def test_the_log_level_is_obeyed(host, port):
    host.settings["protocol"] = "iwarp"
    assert weft_lines(host.run("ibv_ud_pingpong", "-p", port, status=1, env={"WEFT_LOG": "off"})) == []
    assert weft_lines(host.run(*rping("-c", port), status=None)) == []
    (line,) = weft_lines(host.run(*rping("-c", port), status=None, env={"WEFT_LOG": "info"}))
    assert f"127.0.0.1:{port}" in line
