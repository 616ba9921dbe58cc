"""Measures what a connected process costs while nothing happens."""

import signal
import time
from typing import Callable

from harness.process import Process


def idle_share_of_a_core(start: Callable[..., Process], port: int, seconds: float) -> float:
    """Stops rping's client in mid-conversation, and watches its server. `start` runs under weft."""
    where = ["-a", "127.0.0.1", "-p", port]
    with start("stdbuf", "-oL", "rping", "-s", "-v", *where).wait_for_listener(port) as server:
        with start("rping", "-c", "-C", 1_000_000, *where) as client:
            server.wait_for_output("rdma-ping-10:")
            client.send_signal(signal.SIGSTOP)
            began, used = time.monotonic(), server.cpu_seconds()
            assert not server.has_exited(within=seconds), server.describe()
            return (server.cpu_seconds() - used) / (time.monotonic() - began)
