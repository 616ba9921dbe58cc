"""See workers.c."""

import pytest

from support.roce import on_roce


def test_a_thread_that_is_stuck_in_a_verb_holds_up_no_other_cq(host):
    host.run(host.build / "tests/provider/workers", "independent")


@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
@pytest.mark.parametrize("case", ["exiting", "merging", "held", "pinned"])
def test_workers(host, protocol, case):
    (on_roce(host) if protocol == "roce" else host).run(host.build / "tests/provider/workers", case)


def test_workers_share_windows_and_merge_without_a_race(host):
    directory = host.build / "tests/sanitized"
    host.run("env", f"RDMAV_DRIVERS={directory}/libweft-tsan", "TSAN_OPTIONS=halt_on_error=1",
             "setarch", "--addr-no-randomize", directory / "workers_tsan", "merging")
