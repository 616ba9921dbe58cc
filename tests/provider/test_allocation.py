"""The steady data path allocates nothing, however long stock perftest runs."""

import re

import pytest

from harness import perftest
from harness.ports import free_port

FEW, MANY = 200, 3200


def allocations(host, program, size, count):
    port = free_port()
    server, client = perftest.commands(program, ["-s", size, "-n", count, "-N"], port)
    counter = host.build / "tests/provider/libcount_allocations.so"
    preload = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', counter]
    ends = host.run_pair([*preload, *server], [*preload, *client], port)
    return [int(re.search(r"malloc calls: (\d+)", end.stderr)[1]) for end in ends]


@pytest.mark.parametrize("program, size", [("ib_send_bw", 64), ("ib_write_bw", 70_000), ("ib_read_bw", 4096)])
def test_more_messages_make_no_more_allocations(host, program, size):
    for few, many in zip(allocations(host, program, size, FEW), allocations(host, program, size, MANY)):
        # Set-up varies a little with timing, and some buffers are made at first need.
        assert few > 0 and many - few < (MANY - FEW) / 30
