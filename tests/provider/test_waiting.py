"""See waiting.c."""

import pytest

from support.roce import on_roce


def test_closing_a_channel_does_not_fail_its_event_thread(host):
    host.run(host.build / "tests/provider/waiting", "close")


@pytest.mark.parametrize("case", ["descriptor", "interrupt", "restart", "restart-mixed"])
@pytest.mark.parametrize("protocol", ["iwarp", "roce"])
def test_a_thread_that_sleeps_often_waits_as_in_a_read(host, protocol, case):
    (on_roce(host) if protocol == "roce" else host).run(host.build / "tests/provider/waiting", case)


def test_a_poll_looks_again_after_it_has_yielded(host):
    host.run(host.build / "tests/provider/poll_after_yield")


def test_a_channel_is_readable_exactly_while_an_event_waits(host):
    host.run(host.build / "tests/provider/waiting", "readable")
