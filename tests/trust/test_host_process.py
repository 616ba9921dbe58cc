"""weft lives in somebody else's process, and puts up with whatever that does."""

import os
import re
import socket
import time
from pathlib import Path

import pytest

from support.roce import on_roce


@pytest.mark.parametrize("name", ["interrupted_waits", "signal_storm", "blocked_signal"])
def test_signals(either, scenario, name):
    scenario(either, name)


@pytest.mark.parametrize("name", [
    "thread_exit", "main_thread_exit", "main_thread_exit_beside_io_uring", "cancellation"])
def test_threads_may_exit_or_be_cancelled(either, scenario, name):
    scenario(either, name)


@pytest.mark.parametrize("name", ["thread_exit", "main_thread_exit"])
def test_the_text_of_the_mappings_outlives_any_thread(host, scenario, name):
    scenario(host, name, settings={"mapping_check": "proc_maps"})


def test_fork_vfork_and_spawn_leave_traffic_alone(either, scenario):
    assert scenario(either, "children").stderr == ""


def test_a_post_on_an_inherited_qp_fails_and_says_why(either, scenario):
    assert scenario(either, "inherited_qp").stderr.count("was inherited through fork or daemon") == 2


def call_until_served(host, port, server):
    """The child has to notice that its parent has gone, and a request that comes sooner is refused."""
    deadline = time.monotonic() + 60
    while "done" not in server.stdout:
        assert time.monotonic() < deadline, server.describe()
        host.run("rping", "-c", "-a", host.address, "-p", port, "-C", 1, status=None)


@pytest.mark.parametrize("variant", ["daemon", "daemon bound poll", "fork twice epoll", "fork bound select"])
def test_a_child_serves_the_listener_of_a_parent_that_has_exited(either, start_scenario, port, variant):
    server = start_scenario(either, "inherited_listener", variant)
    assert server.has_exited(within=120)
    call_until_served(either, port, server)
    assert server.wait().stderr == ""


def test_a_child_says_that_it_waits_for_the_port_of_a_living_parent(either, start_scenario, port):
    server = start_scenario(either, "inherited_listener", "fork lingering")
    server.wait_for_output(f"its port stays with process {server.pid} until that exits").send_line()
    assert server.has_exited(within=120)
    call_until_served(either, port, server)


@pytest.mark.parametrize("settings", [{}, {"mpa.crc": False, "log": "debug"}], ids=["default", "gathering"])
def test_no_post_or_poll_takes_more_than_4_kib_of_stack(either, scenario, settings):
    output = scenario(either, "stack_use", settings=settings).stdout
    assert 256 < int(re.search(r"deepest (\d+)", output)[1]) <= 4096


@pytest.mark.parametrize("operation", ["write", "read"])
def test_a_source_may_change_in_flight(either, scenario, operation):
    log = scenario(either, "changing_source", operation, settings={"log": "info"}).stderr
    assert "bad_icrc" not in log and "broke" not in log


def test_disconnected_does_not_overtake_a_completion(either, scenario):
    scenario(either, "disconnected_comes_last")


def test_connections_use_the_hard_limit_and_leave_the_program_its_own(either, scenario):
    assert scenario(either, "beyond_soft_limit").stderr == ""


def test_exec_keeps_no_descriptor_and_frees_the_port(either, start_scenario, port):
    again = f"{either.build}/tests/trust/scenarios {either.address} {port} thread_exit"
    output = start_scenario(either, "exec", f"ls /proc/$$/fd; exec {again}").wait().stdout
    assert output.split() == ["0", "1", "2", "done"]


def test_exit_with_live_objects_and_busy_threads(either, scenario):
    for _ in range(5):
        scenario(either, "exit")


@pytest.mark.parametrize("call", ["close", "close_range", "closefrom"])
def test_closing_all_descriptors_spares_the_connections(either, scenario, call):
    assert scenario(either, "close_all", call).stderr == ""


def test_nothing_is_written_to_the_successor_of_a_closed_descriptor(either, scenario):
    scenario(either, "close_channels_too")


@pytest.mark.parametrize("poller", ["io_uring", "epoll"])
def test_dup2_finds_low_numbers_free_and_is_refused_over_wefts_own(either, scenario, poller):
    assert "dup2 was refused" in scenario(either, "replace", settings={"poller": poller}).stderr


def test_a_copy_of_a_channel_is_as_good_as_the_original(either, scenario):
    scenario(either, "copy_channels")


@pytest.mark.parametrize("variant", ["write", "read", "source", "atomic"])
def test_guarded_memory_that_is_lost_breaks_one_connection(either, scenario, variant):
    log = scenario(either, "lost_memory", variant, settings={"guard_memory": True}).stderr
    assert "were freed, unmapped, protected or truncated while registered" in log


def test_a_write_that_the_kernel_refuses_breaks_its_connection(host, scenario):
    log = scenario(host, "lost_memory", "source", settings={"mpa.crc": False}).stderr
    assert "Bad address" in log


def test_gdb_stops_and_resumes_a_program(either, scenario):
    commands = ["set breakpoint pending on", "break transfer", "run",
                "thread apply all backtrace 1", "continue"]
    gdb = ["gdb", "-nx", "-batch", "-readnever", *(f"-ex={command}" for command in commands), "--args"]
    output = scenario(either, "transfer", under=gdb).stdout
    assert "hit Breakpoint 1" in output and '"weft"' in output and "exited normally" in output


def test_running_out_of_memory_gives_errors_and_passes(either, scenario):
    scenario(either, "no_memory")


def wakeups_of(process):
    status = "".join(path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/status"))
    return sum(int(line.split()[1]) for line in status.splitlines() if line.startswith("voluntary_ctxt"))


@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_running_out_of_descriptors_gives_errors_and_passes(host, start_scenario, port, protocol):
    host = on_roce(host) if protocol == "roce" else host
    process = start_scenario(host, "no_descriptors").wait_for_output("exhausted")
    if protocol == "roce":
        caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        user = os.stat(f"/proc/{process.pid}").st_uid
        caller.connect(f"\0weft-roce-{user}-{host.settings['roce.udp_port']}-1")
    else:
        caller = socket.create_connection((host.address, port))
        caller.sendall(b"no MPA request at all")
    with caller:
        # A thread that spun on the caller would never sleep.
        enough, before = wakeups_of(process) + 4, process.cpu_seconds()
        process.wait_until(lambda: wakeups_of(process) >= enough, "trying again", timeout=20)
        assert process.cpu_seconds() - before < 0.1
        process.send_line()
        process.wait_for_output("recovered")
        caller.settimeout(60)
        try:
            caller.recv(100)
        except ConnectionResetError:
            pass
    assert "done" in process.wait().stdout
