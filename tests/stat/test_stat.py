"""`weft stat` and stat.file, against programs whose counts are known."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness import perftest
from support.roce import on_roce
from support.stage import IS_ROOT, USER_ID

# What known_counts.c moves, as messages and bytes.
REQUESTER = {"send": (5, 500), "write": (3, 210_000), "atomic": (4, 32), "read": (2, 18_000)}
RESPONDER = {"receive": (5, 500), "peer_write": (3, 210_000), "peer_atomic": (4, 32),
             "peer_read": (2, 18_000)}


def start(host, *commands, **how):
    program = host.start(host.build / "tests/stat/known_counts", **how)
    for command in commands:
        program.send_line(command)
    return program.wait_for_output(f"done {len(commands)}")


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def stat(host, program, **how):
    [report] = lines_of(host.command("stat", "--json", "--interval=1ms", program.pid, **how).stdout)
    return report


def traffic(counters):
    return {name: (counters[name]["messages"], counters[name]["bytes"])
            for name in [*REQUESTER, *RESPONDER] if counters[name]["messages"]}


def depths(qp):
    queues = (qp[name] for name in ("send_queue", "receive_queue", "receive_cq"))
    return [(queue["used"], queue["capacity"]) for queue in queues]


def test_it_matches_known_counts(either):
    program = start(either)
    report = stat(either, program)
    assert (report["pid"], report["program"]) == (program.pid, "known_counts")
    assert report["protocol"] == either.settings.get("protocol", "auto")
    assert report["transport"] == "auto"
    # One PD is librdmacm's.
    assert report["objects"] == {"qp": 2, "cq": 2, "mr": 2, "pd": 2, "mw": 0, "srq": 0, "ah": 0}
    assert report["registered_bytes"] == 2 * 128 * 1024
    a, b = report["qps"]
    assert (traffic(a["counters"]), traffic(b["counters"])) == (REQUESTER, RESPONDER)
    assert a["counters"]["out"] == b["counters"]["in"] == {"messages": 8, "bytes": 210_500}
    assert traffic(report["totals"]) == {**REQUESTER, **RESPONDER}
    assert depths(a) == [(0, 16), (0, 16), (0, 64)] and depths(b) == [(0, 16), (3, 16), (4, 64)]
    for qp, other in (a, b), (b, a):
        assert (qp["type"], qp["state"]) == ("RC", "RTS") and qp["peer"].startswith("127.0.0.1")
        assert qp.get("peer_qp") == (other["number"] if report["protocol"] == "roce" else None)
    assert set(report["rates"].values()) == {0}

    program.send_line("unsignaled")
    assert depths(stat(either, program.wait_for_output("done 1"))["qps"][0])[0] == (1, 16)


def test_errors_and_destroyed_qps_stay_in_the_totals(either):
    program = start(either, "fail")
    failed = stat(either, program)["qps"][0]
    assert (failed["state"], failed["counters"]["errors"]) == ("ERR", 1)
    program.send_line("close")
    report = stat(either, program.wait_for_output("done 2"))
    assert (report["qps"], report["registered_bytes"], report["totals"]["errors"]) == ([], 0, 1)
    assert traffic(report["totals"]) == {**REQUESTER, **RESPONDER}


def test_the_text_shows_every_process_of_the_user(host):
    first, second = start(host), start(host)
    text = host.command("stat", "--interval=1ms").stdout
    for program in first, second:
        assert f"known_counts (pid {program.pid}): auto on auto" in text
    text = host.command("stat", "--interval=1ms", first.pid).stdout
    assert "2 qp, 2 mr, 2 cq, 2 pd; 256.0KiB registered" in text
    assert re.search(r"(?m)^\d+ +RC +RTS +127.0.0.1:\d+ +memory +0/16 +3/16 +4/64 +4/64 "
                     r"+17.6KiB +205.6KiB +0B ", text)
    assert re.search(r"(?m)^peer_write +3 +210000$", text)


def test_watching_gives_rates_until_the_program_ends(host):
    program = start(host)
    program.send_line("stream")
    watcher = host.spawn(host.weft, "stat", "--watch", "--json", "--interval=20ms", program.pid)

    def reports():
        return lines_of(watcher.stdout.rpartition("\n")[0])

    watcher.wait_until(lambda: any(report["rates"]["bytes_out"] for report in reports()[1:]), "a rate")
    beside = host.command("stat", "--count=3", "--json", "--interval=1ms", program.pid)
    assert len(lines_of(beside.stdout)) == 3
    assert "has not opened a device" in host.command("stat", watcher.pid, status=1).stderr
    program.kill()
    watcher.wait()
    for before, after in zip(reports(), reports()[1:]):
        moved = after["totals"]["out"]["bytes"] - before["totals"]["out"]["bytes"]
        assert after["interval"] == pytest.approx(after["seconds"] - before["seconds"], abs=1e-5)
        for rates in after["rates"], after["qps"][0]["rates"]:
            assert rates["bytes_out"] * after["interval"] == pytest.approx(moved, rel=1e-3)


def test_watching_ends_when_the_output_cannot_be_written(host):
    script = f'exec "$0" stat --watch --interval=1ms {start(host).pid} >/dev/full'
    assert "cannot write" in host.spawn("sh", "-c", script, host.weft).wait(status=1).stderr


BOASTER = """
import fcntl, mmap, os, sys
file = os.memfd_create("weft-stat", os.MFD_ALLOW_SEALING)
os.ftruncate(file, 2**32)
fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
words = memoryview(mmap.mmap(file, 16)).cast("I")
words[0], words[3] = 3, 2**32 - 1  # The version, and the size of an answer.
print("ready", flush=True)
while words[1] == 0:
    os.sched_yield()
words[2] = words[1]  # The question is answered.
sys.stdin.read()
"""


def test_a_size_that_a_process_only_claims_is_not_allocated(host):
    boaster = host.spawn("/usr/bin/python3", "-c", BOASTER).wait_for_output("ready")
    script = f'ulimit -v 1000000; exec "$0" stat {boaster.pid}'
    assert "could not write its counters" in host.spawn("sh", "-c", script, host.weft).wait(status=1).stderr


def test_only_the_owner_may_look(host):
    if not IS_ROOT:
        pytest.skip("a second user needs root")
    program = start(host)
    other = {"user": USER_ID - 1}
    refused = host.command("stat", program.pid, status=1, **other)
    assert refused.stdout == "" and f"process {program.pid} is not yours" in refused.stderr
    assert f"(pid {program.pid})" not in host.command("stat", "--interval=1ms", **other).stdout


def test_it_sleeps_unless_asked_and_leaves_no_file(host):
    program = start(host)
    stat(host, program)
    [thread] = [task for task in Path(f"/proc/{program.pid}/task").iterdir()
                if (task / "comm").read_text() == "weft-stat\n"]
    program.wait_until(lambda: ") S " in (thread / "stat").read_text(), "sleeping")
    before = (thread / "schedstat").read_text()
    program.send_line("busy child")
    program.wait_for_output("done 1")
    assert (thread / "schedstat").read_text() == before
    [mailbox] = [fd for fd in Path(f"/proc/{program.pid}/fd").iterdir() if "weft-stat" in os.readlink(fd)]
    assert (mailbox.stat().st_nlink, mailbox.stat().st_mode & 0o777) == (0, 0o600)
    program.kill()
    assert "does not exist" in host.command("stat", program.pid, status=1).stderr


def test_it_says_why_it_cannot_look(host):
    hidden = start(host, settings={"stat.live": False})
    assert "stat.live" in host.command("stat", hidden.pid, status=1).stderr
    stopped = start(host)
    stopped.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)
    assert "is stopped" in host.command("stat", stopped.pid, status=1).stderr
    stopped.send_signal(signal.SIGCONT)
    assert len(stat(host, stopped)["qps"]) == 2
    for bad in "rping", "0", "99999999999", "--count=0", "--interval=5":
        assert f"'{bad.split('=')[-1]}'" in host.command("stat", bad, status=2).stderr


def test_a_process_is_seen_after_its_main_thread_has_exited(host):
    program = start(host)
    program.send_line("end main")
    status = Path(f"/proc/{program.pid}/status")
    program.wait_until(lambda: "State:\tZ" in status.read_text(), "the end of its main thread")
    assert len(stat(host, program)["qps"]) == 2
    program.wait()


def test_each_process_leaves_its_own_totals_at_exit(either):
    either.settings["stat.file"] = "counts"
    program = start(either, "idle child", "busy child", "close", "chdir").wait()
    child, parent = lines_of((either.scratch / "counts").read_text())
    assert traffic(child["totals"]) == {"read": (1, 77), "peer_read": (1, 77)}
    assert (parent["pid"], parent["qps"]) == (program.pid, [])
    assert traffic(parent["totals"]) == {**REQUESTER, **RESPONDER}
    assert parent["rates"]["bytes_out"] * parent["seconds"] == pytest.approx(228_532, rel=1e-2)


def test_a_file_that_cannot_be_written_does_not_fail_the_run(host):
    process = host.run("ibv_devinfo", settings={"stat.file": "/dev/full"})
    assert "stat.file: cannot write '/dev/full'" in process.stderr


def test_a_programs_name_stays_text(host):
    host.run("bash", "-c", r"""exec -a $'a"\e\xff' ibv_devinfo""", settings={"stat.file": "counts"})
    assert json.loads((host.scratch / "counts").read_text())["program"] == r'a"\x1b\xff'


def test_it_matches_perftests_own_count(either, port):
    either.settings.update({"stat.file": "counts", "mpa.redial": "1min"})
    server, client = either.run_pair(*perftest.commands("ib_read_bw", ["-s", 5000, "-n", 300], port), port)
    totals = {each["pid"]: each["totals"] for each in lines_of((either.scratch / "counts").read_text())}
    assert totals[client.pid]["read"] == totals[server.pid]["peer_read"] == dict(messages=300, bytes=1500000)


@pytest.mark.parametrize("kind", ["kernel-tcp", "roce", "dpdk"])
def test_retransmissions_on_a_link_that_loses_packets(network, port, kind):
    a, b = network.a, network.b
    how = {}
    if kind == "roce":
        a, b = on_roce(a), on_roce(b)
    if kind == "dpdk":
        if not (a.build / "transport/dpdk/libweft-dpdk.so").exists():
            pytest.skip("weft was built without DPDK")
        a.as_root("ip", "address", "flush", "dev", "veth0")
        b.as_root("ethtool", "-K", "veth0", "tx", "off")
        a.settings.update({"transport": "dpdk", "dpdk.device": "net_af_packet0,iface=veth0",
                           "dpdk.address": f"{a.address}/24"})
        how = {"user": 0}
    b.as_root("nft", """add table inet loss
        add chain inet loss in { type filter hook input priority 0; }
        add rule inet loss in meta length > 1000 numgen inc mod 1000000 < 2 drop""")
    rping = ["rping", "-a", b.address, "-p", port, "-S", 20_000, "-C", 3]
    if kind == "roce":  # Only requests are counted, and rping's large ones are the server's.
        a, b = b, a
        rping[2] = b.address
    server = b.start(*rping, "-s", settings={"stat.file": "server"}).wait_for_listener(port)
    a.run(*rping, "-c", settings={"stat.file": "client"}, **how)
    server.wait()
    report = json.loads((a.scratch / ("server" if kind == "roce" else "client")).read_text())
    if kind == "kernel-tcp":
        names, values = map(str.split, re.findall(r"Tcp:.*", a.as_root("cat", "/proc/net/snmp").stdout))
        in_all = int(values[names.index("RetransSegs")])
    else:
        in_all = report["device"]["retransmission" if kind == "roce" else "dpdk_retransmissions"]
    assert 0 < report["totals"]["retransmissions"] <= in_all
    assert report["totals"]["write" if kind == "roce" else "peer_read"] == {"messages": 3, "bytes": 60_000}
