"""A host on each protocol, and the program that these tests direct."""

import pytest


@pytest.fixture
def talker(build):
    """See talker.c for its steps."""
    return build / "tests/trace/talker"
