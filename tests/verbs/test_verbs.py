"""Runs each suite of verbs_test under `weft run`, with the settings that it needs."""

import os
import re
from pathlib import Path

import pytest

from harness.ports import free_port
from support.roce import on_roce
from support.stage import SOURCE

EMULATED = os.environ.get("EMULATED")  # `tools/dev fresh-root` sets it in QEMU.
PROTOCOLS = ["auto", "roce"]
PROFILES = sorted(path.stem for path in (SOURCE / "tools/cli/profiles").glob("*.toml"))
SOURCES = "".join(path.read_text() for path in Path(__file__).parent.glob("*_test.cpp"))
LIMIT_SUITES = ["Counts", "Sizes", "Limits"]
SUITES = sorted(set(re.findall(r"^TEST_F\((\w+),", SOURCES, re.MULTILINE)) - {*LIMIT_SUITES, "RoceMulticast"})

SETTINGS = {
    "Budget": {"profile": "chelsio-t6-windows"},
    "RoundedQueues": {"queue_rounding": "power_of_two_minus_one"},
    "SilentPeer": {"mpa.setup_timeout": "100ms"},
}
ONLY_ON = {"SilentPeer": "auto", "Automatic": "auto", "RoceByHand": "roce", "RoceConnecting": "roce"}

COUNTS = ["max_pd", "max_cq", "max_qp", "max_srq", "max_mr", "max_mw"]
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


both_builds = pytest.mark.parametrize("sanitized", [False, True], ids=["plain", "asan"])


def program(host, sanitized):
    if not sanitized:
        return [host.build / "tests/verbs/verbs_test"]
    directory = host.build / "tests/sanitized"
    return ["env", f"RDMAV_DRIVERS={directory}/libweft-asan", directory / "verbs_test_asan"]


def run_suites(host, suites, sanitized=False, env=None, **how):
    selection = ":".join(f"{suite}.*" for suite in suites)
    # The tests take over standard error, and some expect a process to die.
    options = f"log_path={host.scratch}/sanitizer:print_stacktrace=1"
    try:
        output = host.run(
            *program(host, sanitized), f"--gtest_filter={selection}", "--gtest_brief=1",
            timeout=1100 if EMULATED else 280,
            env={"ASAN_OPTIONS": options, "UBSAN_OPTIONS": options, "EMULATED": EMULATED,
                 **(env or {})}, **how).stdout
    finally:
        reports = "".join(path.read_text() for path in host.scratch.glob("sanitizer.*"))
        # LeakSanitizer says this in the forked child of any process with threads.
        reports = re.sub(r"==\d+==Running thread \d+ was not suspended\..*\n", "", reports)
        assert not reports, reports
    count = sum(SOURCES.count(f"\nTEST_F({suite},") for suite in suites)
    assert f"[  PASSED  ] {count} test" in output


@pytest.mark.parametrize("protocol, suite, sanitized", [
    pytest.param(name, suite, sanitized, id=f"{name}-{suite}-{'asan' if sanitized else 'plain'}",
                 marks=[pytest.mark.long] if sanitized and (name, suite) == ("roce", "HugeMessage") else [])
    for name in PROTOCOLS for suite in SUITES if ONLY_ON.get(suite, name) == name
    for sanitized in (False, True)])
def test_suite(host, path, protocol, suite, sanitized):
    run_suites(on_roce(host, protocol=protocol), [suite], sanitized, settings=SETTINGS.get(suite))


def test_strict_iwarp(host):
    run_suites(host, ["States", "LikeLinux", "Transfer"], settings={"protocol": "iwarp"})


@both_builds
def test_multicast(network, sanitized):
    run_suites(on_roce(network.a), ["RoceMulticast"], sanitized)


def test_roce_on_epoll(host):
    run_suites(on_roce(host, poller="io_uring", transport="sockets"), ["Transfer", "Connecting", "Fork"])


@both_builds
@pytest.mark.parametrize("setting, value, suites", [
    ("mapping_check", "proc_maps", ["MappingCheck", "FastRegistration"]),
    ("poller", "io_uring", ["Transfer", "Connecting", "Breaking", "Fork"]),
], ids=["proc_maps", "epoll"])
def test_fallback(host, setting, value, suites, sanitized):
    run_suites(host, suites, sanitized, settings={"transport": "sockets", setting: value})


def as_number(value):
    if size := re.fullmatch(r"(\d+)(|[KMGT]iB)", value):
        return str(int(size[1]) * UNITS[size[2]])
    return str(2**64 - 1) if value == "unlimited" else value


def values_under(host, settings):
    listing = host.command("settings", *(f"--set={key}={value}" for key, value in settings.items())).stdout
    return {key: as_number(value) for key, value in re.findall(r"^(\S+) = (\S+)", listing, re.MULTILINE)}


@pytest.mark.parametrize("profile, sanitized", [
    *((name, False) for name in PROFILES), ("chelsio-t3", True), ("rxe", True)])
def test_limits_are_reached_and_one_more_is_refused(host, profile, sanitized):
    host.settings["roce.udp_port"] = free_port()
    settings = {"profile": profile}
    values = values_under(host, settings)
    if profile != "default":
        # Millions of objects take seconds to make, so that is done once.
        defaults = values_under(host, {})
        settings |= {key: 1000 for key in COUNTS if values[key] == defaults[key] or int(values[key]) > 2**17}
    expected = {f"EXPECTED_{key}": str(value) for key, value in (values | settings).items()}
    run_suites(host, LIMIT_SUITES, sanitized, settings=settings, env=expected)
