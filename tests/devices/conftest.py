import pytest


@pytest.fixture
def ask(build):
    return build / "tests/devices/ask"
