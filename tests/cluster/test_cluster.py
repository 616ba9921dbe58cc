"""`weft cluster`, as an ordinary user."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from support.paths import reports_in
from support.stage import USER_ID

# Each host serves the next one's rping, over the last rail.
RING = """
rping -s -a 0.0.0.0 -C 3 -V &
rping -c -a node$(( (WEFT_RANK + 1) % WEFT_NODES ))-rail1 -C 3 -V && wait $!
"""
# Every host asks every other, and answers until all have asked it.
ALL_TO_ALL = """
import os, select, socket
nodes, me = int(os.environ["WEFT_NODES"]), socket.gethostname()
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("", 7007))
names = {socket.gethostbyname(f"node{n}"): f"node{n}" for n in range(nodes)}
silent = {address for address, name in names.items() if name != me}
while silent:
    for address in silent:
        own.sendto(b"?", (address, 7007))
    while silent and select.select([own], [], [], 1)[0]:
        word, (address, _) = own.recvfrom(1)
        silent.discard(address)
        if word == b"?":
            own.sendto(b"!", (address, 7007))
print("heard", nodes - 1)
"""


def lines(process):
    return sorted(process.stdout.splitlines())


def test_each_host_knows_its_place(host):
    script = "echo $WEFT_RANK of $WEFT_NODES $(hostname -i) $(id -u) "
    script += "$(ls /sys/class/infiniband /sys/class/net)"
    rest = f"{USER_ID} /sys/class/infiniband: weft0 weft1 /sys/class/net: lo rail0 rail1"
    assert lines(host.command("cluster", "-n", 2, "--rails", 2, "--", "sh", "-c", script)) == [
        f"node0: 0 of 2 198.18.0.1 {rest}", f"node1: 1 of 2 198.18.0.2 {rest}"]


def test_traffic_between_hosts_takes_the_wire(host, protocol):
    host.command("cluster", "-n", 3, "--rails", 2, "--protocol", protocol, "--require-traffic",
                 "--set=stat.file=counters", "--set=mpa.redial=20s", "--set=roce.redial=20s", "sh", "-c",
                 RING)
    reports = reports_in(host.scratch / "counters")
    assert len(reports) == 6
    assert all(each["device"]["wire_bytes_sent"] and not each["device"]["memory_bytes_sent"]
               for each in reports)


def test_32_hosts_ping_all_to_all(host):
    cluster = host.command("cluster", "-n", 32, "/usr/bin/python3", "-Sc", ALL_TO_ALL)
    assert lines(cluster) == sorted(f"node{n}: heard 31" for n in range(32))


def test_nothing_leads_to_the_real_network(host):
    assert "unreachable" in host.command("cluster", "-n", 1, "ip", "route", "get", "192.0.2.1",
                                         status=2).stderr


@pytest.mark.parametrize("protocol, options", [
    ("auto", "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm"),
    ("roce", "--mca pml ucx --mca opal_common_ucx_devices any")], ids=["ofi", "ucx"])
def test_mpirun_spreads_over_four_hosts(host, protocol, options):
    cluster = host.spawn(
        host.weft, "cluster", "-n", 4, "--launch", "--protocol", protocol, "--set=stat.file=counters", "--",
        "mpirun.openmpi", "-n", 4, "--display-map", *options.split(),
        host.build / "tests/apps/mpi_collectives",
        env={"TMPDIR": str(host.scratch)}).wait(timeout=90)
    values = sum(16**n for n in range(5)) * 5 * 4
    assert f"node0: 4 ranks: {values} of {values} values are right" in cluster.stdout
    assert all(f"Data for node: node{n}" in cluster.stdout for n in range(4))
    senders = [each for each in reports_in(host.scratch / "counters")
               if each["totals"]["out"]["bytes"] > 2**18]
    assert len(senders) == 4 and not any(each["totals"]["errors"] for each in senders)


def test_lines_stay_whole_and_the_first_failure_counts(host):
    script = """printf a; echo b >&2; printf c
        [ $WEFT_RANK = 1 ] && echo $$ >failing && exit 7
        until [ -s failing ] && ! kill -0 $(cat failing) 2>&-; do :; done; exit 9"""
    cluster = host.command("cluster", "-n", 2, "sh", "-c", script, status=7)
    assert lines(cluster) == ["node0: ac", "node1: ac"]
    assert sorted(cluster.stderr.splitlines()) == ["node0: b", "node1: b"]


def test_a_failure_ends_hosts_that_would_wait_for_ever(host):
    cluster = host.command("cluster", "-n", 2, "sh", "-c", "[ $WEFT_RANK = 0 ] || exit 3; sleep 100",
                           status=3)
    assert "node1 failed with status 3" in cluster.stderr


def processes_in(namespace):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/pid") == namespace and ") Z " not in (process / "stat").read_text():
                yield process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind(host, number):
    script = "setsid sleep 100 & ibv_devinfo >&2; readlink /proc/self/ns/pid; exec sleep 100"
    cluster = host.spawn(host.weft, "cluster", "-n", 2, "sh", "-c", script)
    cluster.wait_until(lambda: cluster.stdout.count("\n") == 2, "starting")
    namespace = cluster.stdout.split()[1]
    assert len(list(processes_in(namespace))) >= 5
    cluster.send_signal(number)
    cluster.wait(status=130 if number == signal.SIGINT else -number)
    host.spawn("sleep", 100).wait_until(lambda: not any(processes_in(namespace)), "the hosts to end")
    assert list((host.scratch / ".local/state/weft").iterdir()) == []


def test_exec_serves_as_ssh_from_outside_and_inside(host, idle_cluster):
    cluster = idle_cluster("-n", 2)
    run = ["cluster", "--cluster", cluster.pid, "exec"]
    assert host.command(*run, "node1", "echo $WEFT_RANK;", "pwd").stdout == f"1\n{host.scratch}\n"
    assert host.command(*run, "node1", "--", "echo", "$a  b").stdout == "$a  b\n"
    assert host.command(*run, "node0", "ssh -x -o Port=22 me@node1 hostname").stdout == "node1\n"
    host.command(*run, "node1", "exit 5", status=5)
    assert "has a host 'node2'" in host.command(*run, "node2", "true", status=1).stderr
    other = idle_cluster("-n", 1)
    assert str(other.pid) in host.command("cluster", "exec", "node0", "true", status=1).stderr


def test_without_user_namespaces_one_message_says_what_to_change(host):
    script = "echo 0 >/proc/sys/user/max_user_namespaces; "
    script += f"exec setpriv --bounding-set=-all {host.weft} cluster -n 2 true"
    (line,) = host.spawn("unshare", "-Ur", "sh", "-c", script).wait(status=1).stderr.splitlines()
    assert "needs user namespaces or root" in line and "user.max_user_namespaces" in line


@pytest.mark.parametrize("arguments, message", [
    ("-n 0 true", "-n takes 1 to 128, not '0'"), ("-n 2 --rails 9 true", "--rails takes 1 to 8"),
    ("true", "needs -n"), ("-n 2", "needs -n and a command"), ("exec", "needs a host")])
def test_bad_usage(host, arguments, message):
    assert message in host.command("cluster", *arguments.split(), status=2).stderr
