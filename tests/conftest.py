"""The fixtures of every test that runs a program. docs/development.md introduces them."""

import tempfile
from pathlib import Path

import pytest

from harness.ports import free_port
from support.host import Host
from support.network import veth_network
from support.paths import TRANSPORTS, assert_took, reports_in
from support.roce import on_roce
from support.stage import BUILD, IS_ROOT, copy_for_everyone, make_user_directory

MOST_PROCESSES_SHOWN = 8


@pytest.fixture(scope="session")
def stage():
    """A directory that every user can read."""
    with tempfile.TemporaryDirectory(prefix="weft-test-", dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


@pytest.fixture(scope="session")
def build(stage):
    """A copy of the build directory that every user can run."""
    if not (BUILD / "tools/weft").exists():
        pytest.exit(f"{BUILD}/tools/weft is missing: run `tools/dev test`, or set BUILD_DIR", returncode=2)
    return copy_for_everyone(BUILD, stage / "build")


@pytest.fixture
def scratch(stage):
    """An empty directory that belongs to the user who runs the programs."""
    with tempfile.TemporaryDirectory(dir=stage) as directory:
        Path(directory).chmod(0o755)
        yield make_user_directory(Path(directory) / "home")


@pytest.fixture
def host(build, scratch):
    """This machine's loopback. Programs run unprivileged, and end with the test."""
    processes = []
    yield Host(build, scratch, processes)
    for process in processes:
        process.kill()


@pytest.fixture(params=TRANSPORTS)
def path(request, host):
    """Runs a test once in shared memory and once on the wire, and has the counters confirm it."""
    host.settings |= {"transport": TRANSPORTS[request.param], "stat.file": host.scratch / "paths.json"}
    yield request.param
    assert_took(request.param, reports_in(host.scratch / "paths.json"))


@pytest.fixture(params=["iwarp", "roce"])
def either(request, host):
    return on_roce(host) if request.param == "roce" else host


@pytest.fixture
def network(host):
    """Hosts `a` and `b`, at 192.0.2.1 and .2 and 2001:db8::1 and ::2, each on its own veth0."""
    if not IS_ROOT:
        pytest.skip("network namespaces need root")
    with veth_network(host) as both:
        yield both


@pytest.fixture
def rails(network):
    """Gives both hosts a second link, rail1, at 198.51.100.1 and .2."""
    network.a.as_root("ip", "link", "add", "rail1", "type", "veth",
                      "peer", "rail1", "netns", network.b.namespace)
    for number, host in enumerate((network.a, network.b), 1):
        host.as_root("sh", "-ec", f"ip address add 198.51.100.{number}/24 dev rail1; ip link set rail1 up")
    for host in (network.a, network.b):
        host.as_root("sh", "-c", "until ip link show rail1 | grep -q 'state UP'; do sleep 0.01; done")
    return network


@pytest.fixture
def port():
    return free_port()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """A client's failure is often explained by its server, so a failed test shows its last programs."""
    report = (yield).get_result()
    host = getattr(item, "funcargs", {}).get("host")
    if report.failed and isinstance(host, Host):
        shown = host.processes[-MOST_PROCESSES_SHOWN:]
        report.sections.append(("programs", "\n".join(process.describe() for process in shown)))
