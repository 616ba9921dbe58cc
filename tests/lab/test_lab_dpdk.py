"""weft's own TCP against Linux's siw, and on a PCI port."""

import pytest

from harness import perftest

DPDK = {"transport": "dpdk", "log": "info", "mpa.redial": "10s"}
PROGRAMS = ["rping", "ib_send_bw", "ib_write_bw", "ib_read_bw"]


def commands(program, address, port):
    if program != "rping":
        return perftest.commands(program, ["-s", 65536, "-n", 50], port, address)
    common = ["rping", "-a", address, "-p", port, "-C", 10, "-S", 60_000, "-V"]
    return [*common, "-s"], [*common, "-c", "-d"]


def check(program, output):
    if program == "rping":
        assert output.count("recv completion") == 20
    else:
        assert perftest.results(output)[0]["iterations"] == 50


def output_on_siw(process):
    """siw fails perftest's very last Send if our FIN arrives while it is still inside that call."""
    process.wait(None)
    assert process.status == 0 or "Failed to close connection" in process.stderr, process.describe()
    return process.stdout


@pytest.fixture
def dpdk(siw):
    host = siw.add_host(addressed=False)
    host.settings.update(
        {**DPDK, "dpdk.device": "net_af_packet0,iface=veth0", "dpdk.address": f"{host.address}/24"})
    return host


@pytest.mark.parametrize("program", PROGRAMS)
def test_dpdk_connects_to_siw(siw, dpdk, port, program):
    server, client = commands(program, siw.guest.address, port)
    serving = siw.guest.serve(*server, port=port)
    # Emulation widens the window in which siw overlooks a first FPDU.
    check(program, dpdk.run(*client, settings={"mpa.settle": "100ms"}, user=0).stdout)
    output_on_siw(serving)


@pytest.mark.parametrize("program", PROGRAMS)
def test_siw_connects_to_dpdk(siw, dpdk, port, program):
    server, client = commands(program, dpdk.address, port)
    serving = dpdk.start(*server, user=0).wait_for_output("dpdk: listening")
    check(program, output_on_siw(siw.guest.spawn(*client)))
    serving.wait()


@pytest.mark.timeout(1200)
def test_a_virtio_card_bound_to_vfio(kernel_peer, port, monkeypatch, request, host):
    kernel_peer.down()
    monkeypatch.setenv("KERNEL_PEER_VFIO", "1")
    siw = request.getfixturevalue("siw")
    guest, host = siw.guest, siw.host
    function = guest.shell("basename $(realpath /sys/class/net/eth0/device/..)").stdout.strip()
    guest.settings.update({**DPDK, "dpdk.device": function, "dpdk.address": f"{guest.address}/24"})
    kernel_peer.driver = None  # The guest loses its eth0, so the next test boots another.

    def refusal():
        return guest.run("rping", "-s", status=None).stderr

    assert "is bound to the kernel's virtio-pci" in refusal()
    guest.shell(f"""
        modprobe -a vfio_iommu_type1 vfio-pci
        cd /sys/bus/pci
        echo {function} >devices/{function}/driver/unbind
        echo vfio-pci >devices/{function}/driver_override
        echo {function} >drivers_probe""")
    assert "run `sysctl vm.nr_hugepages=256`" in refusal()
    guest.shell("echo 64 >/proc/sys/vm/nr_hugepages")

    server, client = commands("rping", guest.address, port)
    serving = guest.start(*server).wait_for_output("dpdk: listening")
    assert "checksums in the port, segmentation in the port" in serving.stderr
    assert "in use by another process" in refusal()
    check("rping", host.run(*client).stdout)
    serving.wait()

    server, client = commands("ib_send_bw", host.address, port)
    serving = host.start(*server).wait_for_listener(port)
    check("ib_send_bw", guest.run(*client).stdout)
    serving.wait()


@pytest.mark.parametrize("driver, protocol", [("siw", "iwarp"), ("rxe", "roce")])
def test_rping_with_linux_over_a_vlan(request, port, driver, protocol, kernel_peer):
    lab = request.getfixturevalue(driver)
    kernel_peer.driver = None  # The guest's device moves, so the next test boots another.
    lab.guest.shell("ip link add link eth0 name eth0.5 up type vlan id 5")
    lab.guest.shell("ip address add 198.51.100.11/24 dev eth0.5")
    if driver == "siw":  # rxe serves the VLANs of its interface.
        lab.guest.shell("rdma link delete siw0; rdma link add siw0 type siw netdev eth0.5")
    dpdk = lab.add_host(addressed=False)
    dpdk.settings.update({**DPDK, "protocol": protocol, "mpa.settle": "100ms", "dpdk.vlan": 5,
                          "dpdk.device": "net_af_packet0,iface=veth0", "dpdk.address": "198.51.100.2/24"})

    server, client = commands("rping", "198.51.100.11", port)
    serving = lab.guest.serve(*server, port=port)
    check("rping", dpdk.run(*client, user=0).stdout)
    serving.wait()

    server, client = commands("rping", "198.51.100.2", port + 1)
    serving = dpdk.start(*server, user=0).wait_for_output("listening")
    check("rping", lab.guest.spawn(*client).wait().stdout)
    serving.wait()
