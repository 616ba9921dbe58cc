"""Each example shows its failure and the right way, as its first comment says."""

import pytest

ALL_READ = "as needed: the peer read the end of all 260 buffers"
IN_ORDER = "the 8 receives that were posted before completed in order"
RIGHT_SIZE = "right test, max_wr >= 4094: holds"

# The example, its profile, lines that it prints, and what weft logs.
CASES = [
    ("large_registration", "default", ["all at once: 260 buffers registered", ALL_READ], None),
    ("large_registration", "chelsio-t6-windows",
     ["all at once: buffer 32 failed: Cannot allocate memory", ALL_READ], "max_registered_bytes is"),
    ("fast_registration", "default",
     ["assuming a depth of 129: granted", "asking first: depth 129, transfers 1, data intact"], None),
    ("fast_registration", "chelsio-t3",
     ["assuming a depth of 129: Invalid argument", "asking first: depth 10, transfers 13, data intact"],
     "max_fast_reg_pages is 10 under profile chelsio-t3; 129 were requested"),
    ("iova", "default",
     ["cut to 32 bits, 0x12345000: remote access error", "kernel address, 0xffff888012345000: hello",
      "zero-based, 0: hello", "DMA handle, 0x8000000000001000: hello"], "the range is outside the region"),
    ("selective_signaling", "default",
     ["none signaled: Write 17 failed: Cannot allocate memory",
      "one in 16 signaled: 1000 Writes arrived, with 62 completions"], "one request in every 16"),
    ("srq_resize", "default",
     ["max_wr is 4094 and max_sge is 1", "wrong test, max_sge == 2: fails", RIGHT_SIZE, IN_ORDER], None),
    ("srq_resize", "rxe",
     ["max_wr is 4095 and max_sge is 1", "wrong test, max_wr == 4094: fails", RIGHT_SIZE, IN_ORDER], None),
    ("srq_resize", "chelsio-t6",
     ["this device cannot resize an SRQ, so it is created at its full size", RIGHT_SIZE, IN_ORDER], None),
]


@pytest.mark.parametrize("name, profile, lines, log", CASES, ids=[f"{case[0]}-{case[1]}" for case in CASES])
@pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])
def test_example(host, name, profile, lines, log, strict):
    example = host.run(host.build / "examples" / name, settings={"profile": profile, "strict": strict})
    assert set(lines) <= set(example.stdout.splitlines())
    assert log in example.stderr if log else example.stderr == ""


@pytest.mark.parametrize("name", ["nfs_rdma", "nvme_rdma"])
@pytest.mark.parametrize("iova, file, message", [
    ("0x1001", "image", "'0x1001' is no iova"),
    ("-4096", "image", "'-4096' is no iova"),
    ("0", "absent", "cannot read absent"),
    ("0", "/dev/null", "/dev/null must be a regular file"),
    ("0", "image", "cannot connect to 127.0.0.1"),
])
def test_a_storage_client_says_what_is_wrong(host, port, name, iova, file, message):
    """tests/lab runs them against real servers."""
    (host.scratch / "image").write_text("data")
    client = [host.build / "examples" / name, "127.0.0.1", "name", iova, file, port]
    assert message in host.run(*client, status=1, settings={"mpa.redial": "0ms"}).stderr
