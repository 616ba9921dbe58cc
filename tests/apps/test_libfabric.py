"""libfabric's verbs provider, bare and under RxM."""

import re

CONTROL_PORT = 47592
# 0, and each power of two and one and a half times it, up to 6 MiB.
SIZES = sorted({0, *(2**n for n in range(23)), *(3 * 2**n for n in range(22))})


def start_pingpong(cluster, provider, endpoint):
    """Returns the two ends once each has checked every size."""
    command = ["stdbuf", "-oL", "fi_pingpong", "-p", provider, "-e", endpoint, "-c", "-S", "all", "-I", 1]
    server = cluster.a.start(*command).wait_for_listener(CONTROL_PORT)
    client = cluster.b.start(*command, cluster.a.address)
    for end in (server, client):
        end.wait_for_output("\n6m ")
        assert len(re.findall(r"(?m)^\S+ +1 +=1 ", end.stdout)) == len(SIZES)
    return server, client


def test_pingpong_on_msg(cluster):
    for end in start_pingpong(cluster, "verbs", "msg"):
        end.wait()
    cluster.assert_each(2, "in", at_least=sum(SIZES))


def test_pingpong_on_rxm(cluster):
    """The end that leaves second can lose its last completion to a race in RxM: see docs/applications.md."""
    _, client = start_pingpong(cluster, "verbs;ofi_rxm", "rdm")
    client.wait_until(lambda: cluster.counted("in"), "either end's exit")
    assert cluster.counted("in")[0] >= sum(SIZES) and cluster.counted("out")[0] >= sum(SIZES)


def test_an_endpoint_is_offered_where_other_hosts_reach_it(cluster):
    report = cluster.a.run("fi_info", "-p", "verbs", "-t", "FI_EP_MSG", "-v").stdout
    assert re.search(r"src_addr: (\S+)", report)[1] == f"fi_sockaddr_in://{cluster.a.address}:0"
