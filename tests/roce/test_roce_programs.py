"""rdma-core's and perftest's own programs on RoCE, unmodified and unprivileged."""

import pytest

from harness import perftest
from support.roce import UDADDY_PORT, gid_index, gids

GROUP = "239.77.0.1"


@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_pingpong(path, roce, port, kind):
    size = 1000 if kind == "ud" else 5000
    gid = gid_index(roce, roce.address)
    server = [f"ibv_{kind}_pingpong", "-p", port, "-g", gid, "-s", size, "-n", 200, "-c", "-e"]
    for side in roce.run_pair(server, [*server, roce.address], port):
        assert "200 iters in" in side.stdout and "invalid data" not in side.stdout


@pytest.mark.parametrize("options", [["-m", 256], ["-m", 4096, "-N"]])
def test_pingpong_by_polling_at_other_mtus(path, roce, port, options):
    gid = gid_index(roce, roce.address)
    server = ["ibv_rc_pingpong", "-p", port, "-g", gid, "-s", 70_001, "-n", 20, *options]
    assert "20 iters in" in roce.run_pair(server, [*server, roce.address], port)[1].stdout


@pytest.mark.parametrize("options", [[], ["-q", "-S", 60_000]])
def test_rping(path, roce, port, options):
    rping = ["rping", "-a", roce.address, "-p", port, "-C", 20, "-V", *options]
    _, client = roce.run_pair([*rping, "-s"], [*rping, "-c", "-v"], port)
    assert "rdma-ping-19" in client.stdout


@pytest.mark.parametrize("options", [["-c", 50], ["-c", 2, "-m"]])
def test_ucmatose(path, roce, port, options):
    server = ["ucmatose", "-p", port, *options]
    for side in roce.run_pair(server, [*server, "-s", roce.address], port):
        assert "data transfers complete" in side.stdout and "return status 0" in side.stdout


def test_udaddy(path, roce):
    server = ["udaddy", "-c", 4]
    for side in roce.run_pair(server, [*server, "-s", roce.address], UDADDY_PORT):
        assert "data transfers complete" in side.stdout and "return status 0" in side.stdout


def run_mckey(receivers, sender, group, address):
    def mckey(host):
        return ["stdbuf", "-oL", "mckey", "-m", group, "-b", getattr(host, address)]

    listening = [host.start(*mckey(host)).wait_for_output("joined dgid") for host in receivers]
    sender.run(*mckey(sender), "-s")
    for receiver in listening:
        assert "data transfers complete" in receiver.wait().stdout


def test_mckey_reaches_two_processes(roce):
    run_mckey([roce, roce], roce, GROUP, "address")


def test_mckey_between_hosts_on_ipv6(roce_network):
    run_mckey([roce_network.a, roce_network.b], roce_network.b, "ff05::77", "address6")


@pytest.mark.parametrize("by_cm", [True, False], ids=["rdma_cm", "by-hand"])
@pytest.mark.parametrize(
    "program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw", "ib_write_lat"])
def test_perftest(path, roce, port, program, by_cm):
    how = ["-R"] if by_cm else ["-x", gid_index(roce, roce.address)]
    server = [program, "-F", "-p", port, "-n", 50 if program.endswith("lat") else 500, *how]
    _, client = roce.run_pair(server, [*server, roce.address], port)
    assert [row["iterations"] for row in perftest.results(client.stdout)] == [server[5]]


@pytest.mark.parametrize("service", ["UC", "UD"])
def test_perftest_on_the_unreliable_services(path, roce, port, service):
    gid = gid_index(roce, roce.address)
    server = ["ib_send_lat", "-F", "-e", "-p", port, "-n", 50, "-c", service, "-x", gid]
    assert perftest.results(roce.run_pair(server, [*server, roce.address], port)[1].stdout)


def test_the_gids_are_the_hosts_addresses(roce_network, port):
    a = roce_network.a
    report = a.run("ibv_devinfo", "-v").stdout
    assert gids(report)[:5] == [a.address] * 4 + [a.address6] and gids(report)[-3:-1] == ["127.0.0.1", "::1"]
    assert "InfiniBand (0)" in report and "active_mtu:\t\t1024" in report

    a.as_root("ip", "link", "delete", a.interface)
    assert gids(a.run("ibv_devinfo", "-v").stdout) == ["127.0.0.1"] * 4 + ["::1", "127.0.0.1"]
    server = ["ibv_rc_pingpong", "-p", port, "-g", 0, "-n", 5, "-e"]
    a.run_pair(server, [*server, "127.0.0.1"], port)


def test_an_address_without_a_gid_can_still_connect(roce, port):
    rping = ["rping", "-a", "127.0.0.77", "-p", port, "-C", 1, "-V"]
    roce.run_pair([*rping, "-s"], [*rping, "-c"], port)


def test_a_pingpong_without_a_gid_is_told_to_take_one(roce, port):
    server = roce.start("ibv_rc_pingpong", "-p", port).wait_for_listener(port)
    roce.run("ibv_rc_pingpong", "-p", port, roce.address, status=1)
    assert "`-g 0`" in server.wait(status=1).stderr


def test_the_doctor_moves_data(roce):
    flags = [f"--set={key}={value}" for key, value in roce.settings.items()]
    assert "arrived intact" in roce.command("doctor", *flags).stdout


def test_iwarp_points_to_roce(host, port):
    host.settings["protocol"] = "iwarp"
    assert "--protocol roce" in host.run("ibv_ud_pingpong", "-g", 0, "-p", port, status=1).stderr
    server = host.start("ibv_rc_pingpong", "-g", 0, "-p", port).wait_for_listener(port)
    host.run("ibv_rc_pingpong", "-g", 0, "-p", port, host.address, status=1)
    assert "--protocol roce" in server.wait(status=1).stderr
