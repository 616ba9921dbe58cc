"""The fixtures `siw` and `rxe`: the lab, with a guest that has that driver. One guest serves many tests."""

from contextlib import ExitStack

import pytest

from harness.kernel_peer import KernelPeer
from lab.machines import Lab
from support.stage import IS_ROOT


@pytest.fixture(scope="session")
def kernel_peer():
    if not IS_ROOT:
        pytest.skip("the lab needs root")
    peer = KernelPeer()
    yield peer
    peer.down()


def lab_with(driver, kernel_peer, host):
    kernel_peer.boot(driver)
    with ExitStack() as cleanup:
        yield Lab(kernel_peer, host, cleanup)


@pytest.fixture
def siw(kernel_peer, host):
    yield from lab_with("siw", kernel_peer, host)


@pytest.fixture
def rxe(kernel_peer, host):
    yield from lab_with("rxe", kernel_peer, host)
