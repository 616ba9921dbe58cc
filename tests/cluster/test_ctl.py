"""`weft ctl`, on processes and on the hosts of a cluster."""

import json
import sys

import pytest

from support.paths import TRANSPORTS
from support.stage import IS_ROOT, SOURCE, USER_ID, copy_for_everyone


def report_of(host, process):
    report = host.command("stat", "--json", "--interval=1ms", process.pid, status=None).stdout
    return json.loads(report or "{}")


def sends(host, process):
    return report_of(host, process).get("totals", {}).get("send", {}).get("messages", 0)


def await_progress(host, process, messages=10):
    before = sends(host, process)
    process.wait_until(lambda: sends(host, process) >= before + messages, "sending")


@pytest.fixture(params=TRANSPORTS)
def transport(request, host):
    host.settings["transport"] = TRANSPORTS[request.param]


@pytest.fixture
def pinging(either, port):
    rping = ["rping", "-a", "127.0.0.1", "-p", port, "-V", "-S", 9000]
    server = either.start(*rping, "-s").wait_for_listener(port)
    client = either.start(*rping, "-c")
    await_progress(either, client)
    return server, client


def test_the_link_changes_under_way_and_no_byte_does(transport, either, pinging):
    for change in ("link.delay=300us link.jitter=200us", "link.rate=50Mbit",
                   "link.delay=0 link.rate=unlimited",
                   "link.jitter=0", "fault.delay=1% fault.delay_time=1ms", "fault.delay=never"):
        for process in pinging:
            either.command("ctl", process.pid, "set", *change.split())
        await_progress(either, pinging[1])
    assert all("mismatch" not in process.stderr for process in pinging)


def test_a_fault_counts_from_the_moment_that_it_is_set(transport, either, pinging):
    _, client = pinging
    either.command("ctl", client.pid, "set", "fault.drop=1000000000")
    await_progress(either, client)
    either.command("ctl", client.pid, "set", "fault.completion=2")
    client.wait_for_output("fault.completion strikes")
    client.wait_for_output("cq completion failed status 21")


def test_a_late_corruption_is_never_delivered(transport, either, pinging):
    server, client = pinging
    either.command("ctl", server.pid, "set", "fault.corrupt=1-8")
    if either.settings.get("protocol") == "roce":
        server.wait_until(lambda: server.stderr.count("strikes") == 8, "corrupting")
        await_progress(either, client)
    else:
        client.wait(status=None)
    assert "mismatch" not in client.stderr


@pytest.mark.parametrize("kind, victim", [("auto", "127.0.0.1"), ("sockets", "number")])
def test_a_cut_fails_what_is_sent(either, port, kind, victim):
    either.settings["transport"] = kind
    perftest = ["ib_write_bw", "-R", "-F", "-p", port, "-n", 100_000_000, "-u", 10, "--noPeak", "-s", 4096]
    either.start(*perftest).wait_for_listener(port)
    client = either.start(*perftest, "127.0.0.1")
    client.wait_until(lambda: report_of(either, client).get("totals", {}).get("write", {}).get("bytes"),
                      "writing")
    busy = max(report_of(either, client)["qps"], key=lambda qp: qp["counters"]["write"]["bytes"])
    either.command("ctl", client.pid, "cut", busy["number"] if victim == "number" else victim)
    status = 12 if either.settings.get("protocol") == "roce" else 5  # Retries exceeded, or flushed.
    client.wait_for_output(f"Failed status {status}")


def test_a_port_goes_down_and_up(either):
    watcher = either.start(either.build / "tests/devices/ask", "watch", "127.0.0.1").wait_for_output("ready")
    either.command("ctl", watcher.pid, "port", "down")
    watcher.wait_for_output("port error: down")
    either.command("ctl", watcher.pid, "port", "up", "weft0")
    watcher.wait_for_output("port active: active")


def test_roce_outlasts_a_short_outage(transport, host, port):
    host.settings |= {"protocol": "roce", "roce.udp_port": port}
    rping = ["rping", "-a", "127.0.0.1", "-p", port, "-V"]
    host.start(*rping, "-s").wait_for_listener(port)
    client = host.start(*rping, "-c")
    await_progress(host, client)
    host.command("ctl", client.pid, "port", "down")
    assert sends(host, client) == sends(host, client)
    host.command("ctl", client.pid, "port", "up")
    await_progress(host, client)


def test_a_transfer_finishes_on_the_other_rail(host, protocol):
    cluster = host.spawn(host.weft, "cluster", "-n", 2, "--rails", 2, "--protocol", protocol,
                         "--set=link.rate=50Mbit", host.build / "examples/failover")
    cluster.wait_for_output("node1: chunk 1 went over rail 0")
    host.command("ctl", "--cluster", cluster.pid, "node1", "port", "down", "weft0")
    status = "transport retry" if protocol == "roce" else "Work Request Flushed"
    cluster.wait_for_output("failed: " + status)
    host.command("ctl", "--cluster", cluster.pid, "node1", "set", "link.rate=unlimited")
    assert "node1: chunk 49 went over rail 1" in cluster.wait().stdout
    assert f"node0: 0 of {64 << 20} bytes are wrong" in cluster.stdout


def test_a_host_stays_as_it_was_changed(host, idle_cluster):
    cluster = idle_cluster("-n", 2, "--rails", 2)
    ctl, run = ["ctl", "--cluster", cluster.pid], ["cluster", "--cluster", cluster.pid, "exec"]
    states = "cat /sys/class/infiniband/*/ports/1/state"
    host.command(*ctl, "node1", "port", "down", "weft1")
    assert host.command(*run, "node1", states).stdout == "4: ACTIVE\n1: DOWN\n"
    host.command(*ctl, "node1", "port", "up")
    assert host.command(*run, "node1", states).stdout == "4: ACTIVE\n4: ACTIVE\n"

    host.command(*ctl, "node1", "set", "fault.registration=1")
    host.command(*run, "node0", host.build / "examples/reused_buffer")
    assert "strikes" in host.command(*run, "node1", host.build / "examples/reused_buffer", status=1).stderr

    host.spawn(host.weft, *run, "node1", "rping -s -a node1-rail1").wait_until(
        lambda: ":7174" in host.command(*run, "node1", "ss -ltn").stdout, "listening")
    host.command(*ctl, "node1", "set", "fault.registration=never")
    client = host.spawn(host.weft, *run, "node0", "rping -c -a node1-rail1")
    cut = [*ctl, "node0", "cut", "node1"]
    cluster.wait_until(lambda: host.command(*cut, status=None).status == 0, "connecting")
    client.wait_for_output("weft ctl cut it")


@pytest.mark.parametrize("change, status, message", [
    ("set max_qp=5", 2, "only fault.* and link.*"), ("set link.rate=1Gbps", 2, "such as 2.5Gbit"),
    ("set link.delay=5us", 2, "from 10us to 1s"), ("set link.dealy=1ms", 2, "did you mean link.delay"),
    ("port sideways", 2, "is no change"), ("cut it", 2, "a QP's number or a peer's address"),
    ("cut 5", 1, "has no connected QP 5"), ("cut [::1]:7", 1, "has no connected QP to ::1"),
    ("port down mlx5_0", 1, "has no device mlx5_0")])
def test_a_bad_change_is_explained(host, change, status, message):
    watcher = host.start(host.build / "tests/devices/ask", "watch", "127.0.0.1").wait_for_output("ready")
    assert message in host.command("ctl", watcher.pid, *change.split(), status=status).stderr


@pytest.mark.skipif(not IS_ROOT, reason="a second user needs root")
def test_only_the_owner_may(host):
    watcher = host.start(host.build / "tests/devices/ask", "watch", "127.0.0.1").wait_for_output("ready")
    refused = host.command("ctl", watcher.pid, "port", "down", user=USER_ID - 1, status=1)
    assert "is not yours" in refused.stderr


def test_the_example_for_pytest(host):
    example = copy_for_everyone(SOURCE / "examples/testing/test_cut.py", host.scratch / "test_cut.py")
    run = host.spawn(sys.executable, "-m", "pytest", "-q", f"--basetemp={host.scratch}/tmp", example,
                     env={"PATH": f"{host.weft.parent}:/usr/bin:/bin"})
    assert "1 passed" in run.wait(timeout=60).stdout
