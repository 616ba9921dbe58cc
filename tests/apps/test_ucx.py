"""UCX's two verbs transports, which need RoCE."""

import json
import re

import pytest

from apps.cluster import Cluster
from harness.ucx import ucx_perftest

ROUNDS = 10
SIZE = 100_000
# rc_verbs sets its connections up over ud_verbs.
TRANSPORTS = {"rc_verbs": "rc_verbs,ud_verbs", "ud_verbs": "ud_verbs", "tcp": "tcp"}
long = pytest.mark.long


def run_perftest(roce, port, transport, test, *options):
    server = [*ucx_perftest(), "-p", port, *options]
    client = [*server, roce.a.address, "-t", test, "-n", ROUNDS, "-w", 1]
    _, finished = roce.run_pair(server, client, port, env={"UCX_TLS": TRANSPORTS[transport]})
    assert re.search(rf"(?m)^Final: +{ROUNDS} ", finished.stdout)


# Over ud_verbs, UCX builds everything from Sends.
@pytest.mark.parametrize("transport, test, kind", [
    ("rc_verbs", "tag_bw", "in"),  # Reads or Sends: UCX decides by its estimate for the processor.
    ("rc_verbs", "ucp_put_bw", "write"),
    ("rc_verbs", "ucp_get", "read"),
    ("ud_verbs", "tag_bw", "receive"),
    pytest.param("ud_verbs", "ucp_put_bw", "receive", marks=long),
    pytest.param("ud_verbs", "ucp_get", "receive", marks=long),
])
def test_data(roce, port, transport, test, kind):
    run_perftest(roce, port, transport, test, "-s", SIZE)
    assert roce.counted(kind)[-1] >= ROUNDS * SIZE


@pytest.mark.parametrize("test", ["fadd", "cswap", pytest.param("add_mr", marks=long)])
def test_the_atomics_of_the_device(roce, port, test):
    run_perftest(roce, port, "rc_verbs", test, "-s", 8, "-x", "rc_verbs", "-d", "weft0:1")
    assert roce.counted("atomic", "messages")[-1] >= ROUNDS


# UCP takes a device's atomics only if it has them all, and verbs has no swap.
@long
@pytest.mark.parametrize("transport", ["rc_verbs", "ud_verbs"])
@pytest.mark.parametrize("test", ["tag_lat", "ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"])
def test_what_is_built_from_sends(roce, port, transport, test):
    run_perftest(roce, port, transport, test, "-s", 8)
    assert roce.counted("receive", "messages")[-1] >= ROUNDS


def test_the_counters_would_show_a_fallback_to_tcp(roce, port):
    run_perftest(roce, port, "tcp", "tag_bw", "-s", SIZE)
    assert not any(roce.counted("in"))


def test_large_messages_are_spread_over_two_devices(rails, port):
    cluster = Cluster.on(rails, "roce")
    for host in (cluster.a, cluster.b):
        host.settings["device"] = "first@veth0,second@rail1"
    run_perftest(cluster, port, "rc_verbs", "tag_bw", "-s", 10 * SIZE)
    links = json.loads(cluster.a.run("rdma", "--json", "statistic").stdout)
    assert [link["rx_bytes"] >= ROUNDS * SIZE for link in links] == [True, True]
