"""Hosts whose programs run over DPDK."""

import secrets
from dataclasses import replace

import pytest

# perftest's client races its server's second listen, and may be far ahead on a loaded machine.
PATIENT = {"mpa.redial": "10s"}


@pytest.fixture(autouse=True)
def needs_the_module(build):
    if not (build / "transport/dpdk/libweft-dpdk.so").exists():
        pytest.skip("weft was built without DPDK")


@pytest.fixture
def memif(host):
    """A server and a client at the two ends of a shared-memory link. No packet reaches the kernel."""
    socket = f"/tmp/weft-test-{secrets.token_hex(4)}"
    return tuple(
        replace(host, address=f"192.0.2.{number}", settings={
            **PATIENT,
            "transport": "dpdk",
            "log": "info",
            "dpdk.device": f"net_memif0,role={role},socket={socket}",
            "dpdk.address": f"192.0.2.{number}/24"})
        for number, role in ((1, "server"), (2, "client")))


@pytest.fixture
def wire(network):
    """Host `a` runs DPDK on its end of the veth pair, and host `b` uses Linux's TCP."""
    network.a.as_root("ip", "address", "flush", "dev", "veth0")
    network.b.as_root("ethtool", "-K", "veth0", "tx", "off")
    network.b.settings.update(PATIENT)
    network.a.settings.update({
        **PATIENT,
        "transport": "dpdk",
        "log": "info",
        "dpdk.device": "net_af_packet0,iface=veth0",
        "dpdk.address": f"{network.a.address}/24"})
    return network
