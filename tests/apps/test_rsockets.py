"""rsockets: its own programs, and a TCP program under its preload library."""

import filecmp
import random
import sysconfig

import pytest

PRELOAD = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/rsocket/librspreload.so"
MIB = 2**20


def make_file(path, mebibytes):
    """No two of its mebibytes are alike."""
    block = random.Random(1).randbytes(MIB - 8)
    with path.open("wb") as file:
        for number in range(mebibytes):
            file.write(number.to_bytes(8, "big") + block)
    return path


@pytest.mark.parametrize("style", ["blocking", "nonblocking"])
def test_rstream_verifies(cluster, port, style):
    size, count = 100_001, 10
    server = ["rstream", "-p", port, "-T", "verify", "-T", style, "-S", size, "-C", count, "-I", 1]
    for side in cluster.run_pair(server, [*server, "-s", cluster.a.address], port):
        assert "custom" in side.stdout
    cluster.assert_each(2, "peer_write", at_least=size * count)


@pytest.mark.parametrize("mebibytes", [8, pytest.param(1024, marks=pytest.mark.long)])
def test_rcopy(cluster, scratch, port, mebibytes):
    original = make_file(scratch / "original", mebibytes)
    cluster.a.start("rcopy", "-p", port).wait_for_listener(port)
    cluster.b.run("rcopy", original, f"{cluster.a.address}:copy", "-p", port, timeout=280)
    assert filecmp.cmp(original, scratch / "copy", shallow=False)
    cluster.assert_each(1, "write", at_least=mebibytes * MIB)


def test_netcat_under_the_preload_library(cluster, scratch, port):
    original = make_file(scratch / "original", 4)
    cluster.run_pair(["sh", "-c", f"exec nc.traditional -n -l -p {port} </dev/null >copy"],
                     ["sh", "-c", f"exec nc.traditional -n -q 0 {cluster.a.address} {port} <original"],
                     port, env={"LD_PRELOAD": PRELOAD})
    assert filecmp.cmp(original, scratch / "copy", shallow=False)
    assert cluster.counted("peer_write")[-1] >= 4 * MIB
