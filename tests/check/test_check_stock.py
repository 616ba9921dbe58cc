"""Under --check, stock programs and the examples give only the findings that their source bears out."""

import re

import pytest

from harness import perftest
from support.check import findings, summary
from support.roce import UDADDY_PORT, gid_index, on_roce

both_protocols = pytest.mark.parametrize("protocol", ["iwarp", "roce"])


@pytest.fixture
def checked(host, protocol):
    host.settings.update({"check.enabled": True, "mpa.redial": "1min"})
    return on_roce(host) if protocol == "roce" else host


def assert_clean(*processes):
    assert [summary(process) for process in processes] == ["no findings"] * len(processes)


def leaks(process):
    return sorted(re.findall(r"check: leak in \S+ \d+ (.+?)s? (?:was|were) never destroyed", process.stderr))


@both_protocols
@pytest.mark.parametrize("server, client", [
    ("rping -s -a {0} -p {1} -C 20", "rping -c -a {0} -p {1} -C 20"),
    ("ucmatose -b {0} -p {1} -c 4 -m", "ucmatose -s {0} -p {1} -c 4 -m"),
    ("rdma_server -s {0} -p {1}", "rdma_client -s {0} -p {1}"),
], ids=["rping", "ucmatose", "rdma_server"])
def test_librdmacms_programs_are_clean(checked, port, server, client):
    ends = [end.format(checked.address, port).split() for end in (server, client)]
    assert_clean(*checked.run_pair(*ends, port))


@pytest.mark.parametrize("protocol", ["roce"])
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_the_pingpongs_are_clean(checked, port, kind):
    gid = gid_index(checked, checked.address)
    server = [f"ibv_{kind}_pingpong", "-p", port, "-g", gid, "-s", 1000, "-n", 50, "-c", "-e"]
    assert_clean(*checked.run_pair(server, [*server, checked.address], port))


@pytest.mark.parametrize("protocol", ["roce"])
def test_udaddy_is_clean(checked):
    assert_clean(*checked.run_pair(["udaddy"], ["udaddy", "-s", checked.address], UDADDY_PORT))


@pytest.mark.parametrize("protocol, program", [
    ("iwarp", "ib_send_bw"), ("roce", "ib_send_bw"), ("iwarp", "ib_write_bw"), ("roce", "ib_read_bw")])
def test_perftest(checked, protocol, port, program):
    # No more Sends than the receives that it posts at first, so that RoCE's sender cannot overtake them.
    options = ["-s", 4096, "-n", 301]
    server, client = checked.run_pair(*perftest.commands(program, options, port), port)
    # With -R it never destroys the rdma_cm id of its control connection, so librdmacm keeps its PD.
    assert (findings(client), leaks(server)) == ({"leak"}, ["PD"])
    # In Debian 12's perftest, destroy_ctx skips the receive CQ of a client that only sends.
    assert leaks(client) == ["PD"] or (leaks(client), program) == (["CQ", "PD"], "ib_send_bw")
    # On iWARP, run_iter_bw_server rewrites its count of credits while the Write of the last is unpolled.
    # That shows only if one poll brings the receives for two credits.
    sends_credits = (program, protocol) == ("ib_send_bw", "iwarp")
    assert findings(server) <= ({"leak", "buffer-changed"} if sends_credits else {"leak"})


# They leave their objects to the exit, and two of them show a mistake on purpose.
@both_protocols
@pytest.mark.parametrize("name, expected", [
    ("fast_registration", set()),
    ("iova", {"truncated-iova"}),
    ("large_registration", set()),
    ("selective_signaling", {"unsignaled"}),
    ("srq_resize", set()),
])
def test_example(checked, name, expected):
    assert findings(checked.run(checked.build / "examples" / name)) == {"leak", *expected}
