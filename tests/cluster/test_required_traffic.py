"""`weft run --require-traffic`."""

import signal

import pytest

from support.paths import reports_in

REQUIRE = ["run", "--require-traffic"]


@pytest.mark.parametrize("command, reason", [
    ("true", "no process opened a device"), ("ibv_devinfo", "no byte went through it")])
def test_a_run_without_traffic_fails(host, command, reason):
    (line,) = host.command(*REQUIRE, command, status=67).stderr.splitlines()
    assert reason in line


def test_the_commands_own_failure_comes_first(host):
    host.command(*REQUIRE, "sh", "-c", "exit 3", status=3)
    host.command(*REQUIRE, "no-such-program", status=127)


def test_any_descendant_counts_even_in_a_run_of_its_own(host):
    example = host.build / "examples/reused_buffer"
    assert host.command(*REQUIRE, "sh", "-c", f"({example}); true").stderr == ""
    assert host.command(*REQUIRE, host.weft, *REQUIRE, example).stderr == ""


def test_counters_outlast_a_kill(either, port):
    rping = f"rping -a 127.0.0.1 -p {port}"
    either.start(*rping.split(), "-s").wait_for_listener(port)
    script = f"mkfifo out; {rping} -c -v >out & exec 3<out; head -100 <&3 >/dev/null; kill -9 $!; wait; true"
    flags = [f"--set={key}={value}" for key, value in either.settings.items()]
    either.command(*REQUIRE, *flags, "--set=stat.file=counters", "sh", "-c", script)
    (report,) = reports_in(either.scratch / "counters")
    assert report["program"] == "rping" and report["totals"]["peer_write"]["messages"] >= 100


def test_a_process_that_exits_is_reported_once(host):
    host.command(*REQUIRE, "--set=stat.file=counters", host.build / "examples/reused_buffer")
    (report,) = reports_in(host.scratch / "counters")
    assert report["totals"]["write"] == {"messages": 1, "bytes": 8}


def test_signals_reach_the_command(host):
    run = host.spawn(host.weft, *REQUIRE, "sh", "-c",
                     "trap 'exit 5' TERM; echo ready; sleep 100 >&- 2>&- & wait")
    run.wait_for_output("ready").send_signal(signal.SIGTERM)
    run.wait(status=5)
