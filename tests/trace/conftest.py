"""A host on each protocol, and the program that these tests direct."""

import pytest

from support.roce import on_roce


@pytest.fixture(params=["iwarp", "roce"])
def either(request, host):
    return on_roce(host) if request.param == "roce" else host


@pytest.fixture
def talker(build):
    """See talker.c for its steps."""
    return build / "tests/trace/talker"
