"""perftest, unmodified, as an unprivileged user.

perftest spins for 0.2 s to calibrate its clock for each row that it prints, so the runs over all sizes
combine their options, and each option then runs alone at one size. Its figures are not looked at.
"""

import os

import pytest

from harness import perftest
from harness.ports import free_port

VERBS = ("send", "write", "read")
ALL_SIZES = [2**power for power in range(1, 24)]
FEWEST_ITERATIONS = 5


def sizes_passed(host, port, program, options, prefix=(), iterations=FEWEST_ITERATIONS):
    in_cycles = ["-C"] if program.endswith("_lat") else []  # Spares one of two calibrations.
    ends = perftest.commands(program, ["-n", iterations, *in_cycles, *options.split()], port)
    host.settings["mpa.redial"] = "1min"  # However late a loaded machine lets the server listen again.
    server, client = host.run_pair(*([*prefix, *end] for end in ends), port)
    assert "weft:" not in server.stderr + client.stderr
    return [row["bytes"] for row in perftest.results(client.stdout)]


# Write has no events to wait for, and the latency tests have neither -b nor -q.
@pytest.mark.parametrize("program, options, poller", [
    ("ib_send_lat", "", "io_uring"),
    ("ib_write_lat", "", "epoll"),
    ("ib_read_lat", "", "io_uring"),
    ("ib_send_bw", "", "epoll"),
    ("ib_write_bw", "", "io_uring"),
    ("ib_read_bw", "", "epoll"),
    ("ib_send_lat", "-e", "epoll"),
    ("ib_read_lat", "-e", "epoll"),
    ("ib_send_bw", "-b -q 4", "io_uring"),
    ("ib_write_bw", "-b -q 4", "epoll"),
    ("ib_read_bw", "-e -b -q 4", "io_uring"),
])
def test_all_sizes(host, port, program, options, poller):
    host.settings |= {"poller": poller, "transport": "sockets"}
    assert sizes_passed(host, port, program, f"-a {options}") == ALL_SIZES


@pytest.mark.parametrize("path", ["memory"], indirect=True)
@pytest.mark.parametrize("program, options", [
    ("ib_send_lat", "-e"), ("ib_write_lat", ""), ("ib_read_lat", ""),
    ("ib_send_bw", "-b -q 4"), ("ib_write_bw", ""), ("ib_read_bw", "-e")])
def test_all_sizes_in_memory(host, path, port, program, options):
    assert sizes_passed(host, port, program, f"-a {options}") == ALL_SIZES


def test_all_sizes_of_send_with_events(host):
    """On iWARP, ib_send_bw waits for credits that come as Writes, which raise no event, so with -e it can
    sleep for ever. It needs none if its receive queue is deeper than its count, which it allows only for an
    odd count and without -a."""
    for size in ALL_SIZES:
        assert sizes_passed(host, free_port(), "ib_send_bw", f"-s {size} -e -b -q 4") == [size]


@pytest.mark.parametrize("verb", ["send", "read"])
def test_events_with_more_completions_than_one_poll_takes(host, path, port, verb):
    assert sizes_passed(host, port, f"ib_{verb}_bw", "-s 64 -e -Q 1", iterations=501) == [64]


@pytest.mark.parametrize("option", ["-b", "-q 4"])
@pytest.mark.parametrize("verb", VERBS)
def test_each_option_with_full_queues(host, path, port, verb, option):
    assert sizes_passed(host, port, f"ib_{verb}_bw", f"-s 65536 {option}", iterations=1000) == [65536]


@pytest.mark.parametrize("program", [f"ib_{verb}_{measure}" for verb in VERBS for measure in ("lat", "bw")])
def test_both_ends_on_one_core(host, path, port, program):
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    assert sizes_passed(host, port, program, "-s 65536", one_core, iterations=20) == [65536]
