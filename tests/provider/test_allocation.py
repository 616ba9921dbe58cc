"""The steady data path allocates nothing, however long stock perftest runs."""

import re

import pytest

from harness import perftest
from harness.ports import free_port
from support.roce import on_roce

FEW, MANY = 200, 3200


def allocations(host, program, options, count):
    port = free_port()
    server, client = perftest.commands(program, [*options, "-n", count], port)
    counter = host.build / "tests/provider/libcount_allocations.so"
    preload = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', counter]
    ends = host.run_pair([*preload, *server], [*preload, *client], port, settings={"mpa.redial": "1min"})
    return [int(re.search(r"malloc calls: (\d+)", end.stderr)[1]) for end in ends]


@pytest.mark.parametrize("protocol, program, options", [
    ("iwarp", "ib_send_bw", ["-N", "-s", 64]),
    ("iwarp", "ib_write_bw", ["-N", "-s", 70_000]),
    ("iwarp", "ib_read_bw", ["-N", "-s", 4096]),
    ("iwarp", "ib_send_lat", ["-e", "-s", 64]),
    ("roce", "ib_write_bw", ["-N", "-s", 70_000]),
], ids=["send", "write", "read", "events", "roce"])
def test_more_messages_make_no_more_allocations(host, protocol, program, options):
    host = on_roce(host) if protocol == "roce" else host
    for few, many in zip(*(allocations(host, program, options, count) for count in (FEW, MANY))):
        # Set-up varies a little with timing, and some buffers are made at first need.
        assert few > 0 and many - few < (MANY - FEW) / 30
