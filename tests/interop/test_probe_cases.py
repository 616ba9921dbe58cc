"""Each case of `weft probe` passes against weft, and fails against a device that breaks its rule."""

import json

import pytest

from harness.ports import free_port
from interop.breaches import BREACHES
from interop.probing import (
    PATIENT, other_than, report_of, start_probe, start_target, suggested_command, verdicts)
from interop.proxy import Breach, Proxy
from support.host import Host

QUICK = [*PATIENT, "--settle", "0ms", "--faults"]
# Only a device with these settings can be shown to get them right.
UNUSUAL = {"mpa.crc": False, "mpa.markers": True}
NEED_UNUSUAL = {"mpa.crc-off", "mpa.markers-received", "mpa.bad-marker"}


@pytest.fixture(scope="module")
def shared_host(build, stage):
    processes = []
    yield Host(build, stage, processes)
    for process in processes:
        process.kill()


@pytest.fixture(scope="module")
def needs(shared_host):
    cases = json.loads(shared_host.command("probe", "--list", "--json").stdout)
    return {case["name"]: case["needs"] for case in cases}


def test_weft_passes_every_case_as_responder(host, port, needs):
    start_target(host, port)
    report = report_of(start_probe(host, f"127.0.0.1:{port}", *QUICK), status=0)
    assert other_than(report, "pass").keys() == NEED_UNUSUAL
    assert verdicts(report).keys() == {name for name in needs if "initiator" not in needs[name]}
    assert report["peer"] == {
        "program": "target", "revisions": "1, 2", "rtr_types": "read, write, send",
        "ird": "128", "ord": "128", "crc": "required", "markers": "sent if asked for, not asked for",
        "largest_fpdu": "64772 bytes"}


def test_weft_passes_with_markers_on_and_crc_off(host, port):
    start_target(host, port, settings=UNUSUAL)
    report = report_of(start_probe(host, f"127.0.0.1:{port}", *QUICK), status=0)
    assert other_than(report, "pass").keys() == {"mpa.pad-ignored"}


def test_weft_passes_behind_the_rping_server_that_the_probe_suggests(host, port):
    probe = start_probe(host, f"127.0.0.1:{port}", *QUICK)
    host.start("sh", "-c", suggested_command(probe))
    report = report_of(probe, status=0)
    assert other_than(report, "pass").keys() == NEED_UNUSUAL
    assert report["totals"]["pass"] >= 60


def test_weft_passes_every_case_as_initiator(host, port, needs):
    probe = start_probe(host, "--listen", f"127.0.0.1:{port}", *QUICK)
    host.start("sh", "-c", suggested_command(probe).replace("sleep 0.1", "sleep 0.01"))
    report = report_of(probe, status=0)
    # rping's client takes one Read at a time.
    assert other_than(report, "pass").keys() == NEED_UNUSUAL | {"rdmap.reads-in-order"}
    assert verdicts(report).keys() == {
        name for name in needs if not {"responder", "target"} & set(needs[name])}


def test_the_proxy_breaks_no_rule_by_itself(host, port):
    start_target(host, port)
    with Proxy(port, Breach()) as proxy:
        # It cannot pass on markers that the probe asks for.
        probe = start_probe(
            host, f"127.0.0.1:{proxy.port}", *QUICK, "--only", "*", "--skip", "mpa.markers-sent")
        report = report_of(probe, status=0)
    assert other_than(report, "pass").keys() <= NEED_UNUSUAL


def test_every_case_has_a_breach(needs):
    assert needs.keys() == BREACHES.keys()


@pytest.fixture(scope="module")
def target_port(shared_host):
    port = free_port()
    start_target(shared_host, port)
    return port


@pytest.mark.parametrize("name", BREACHES)
def test_a_case_fails_when_its_rule_is_broken(name, host, needs, target_port):
    breach, words = BREACHES[name]
    if "initiator" in needs[name]:
        port = free_port()
        probe = start_probe(host, "--listen", f"127.0.0.1:{port}", *QUICK, "--only", name)
        probe.wait_for_listener(port)
        with Proxy(port, breach, probe_listens=True) as proxy:
            host.start("sh", "-c", suggested_command(probe).replace(f"-p {port}", f"-p {proxy.port}"))
            report = report_of(probe)
    else:
        if breach.settings:
            target_port = free_port()
            start_target(host, target_port, settings=breach.settings)
        with Proxy(target_port, breach) as proxy:
            report = report_of(probe := start_probe(host, f"127.0.0.1:{proxy.port}", *QUICK, "--only", name))
    case, = report["cases"]
    assert (case["verdict"], probe.status) == ("fail", 1), case
    assert words in case["detail"]
