"""A link is never faster than it was asked to be. `tools/dev bench` measures how close it comes."""

from harness import perftest


def measure(host, port, program, *options, **link):
    host.settings |= {f"link.{key}": value for key, value in link.items()}
    (row,) = perftest.results(host.run_pair(*perftest.commands(program, options, port), port)[1].stdout)
    return row


def test_perftest_sees_the_delay(path, either, port):
    assert measure(either, port, "ib_send_lat", "-n", 20, delay="2ms")["min"] > 1900


def test_jitter_goes_both_ways(either, port):
    row = measure(either, port, "ib_send_lat", "-n", 40, delay="10ms", jitter="9ms")
    assert 900 < row["min"] < 9000 and row["max"] > 11000


def test_perftest_sees_the_rate(path, either, port):
    row = measure(either, port, "ib_read_bw", "-n", 50, "-q", 2, rate="200Mbit")
    assert row["MiB/s"] * 2**20 * 8 < 210e6


def test_a_delay_is_a_pipeline(path, either, port):
    """One at a time, these Writes would take 30 s."""
    assert measure(either, port, "ib_write_bw", "-n", 6000, "-t", 1000, "-s", 1024, delay="5ms")


def test_what_has_completed_arrives_though_the_sender_exits(path, either, port):
    either.settings["link.delay"] = "30ms"
    server, _ = either.run_pair(["rdma_server", "-p", port], ["rdma_client", "-p", port], port)
    assert "end 0" in server.stdout
