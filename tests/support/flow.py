"""Drives tests/roce/flow, and holds the stories that are told both on sockets and over DPDK."""

import ctypes
import os
import signal
import socket
import stat
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional

from harness.process import Process
from support.host import Host
from support.roce import counters

RETRIES_EXCEEDED = "transport retry counter exceeded"
USUAL_RMEM_MAX = 212_992
SO_RCVBUFFORCE = 33


def set_receive_buffers(process: Process, size: int, option: int = socket.SO_RCVBUF) -> None:
    """As another net.core.rmem_max would. That setting is not a namespace's own."""
    pidfd_getfd = 438
    handle = os.pidfd_open(process.pid)
    for name in os.listdir(f"/proc/{process.pid}/fd"):
        copy = ctypes.CDLL(None).syscall(pidfd_getfd, handle, int(name), 0)
        if copy >= 0 and stat.S_ISSOCK(os.fstat(copy).st_mode):
            with socket.socket(fileno=copy) as theirs:
                theirs.setsockopt(socket.SOL_SOCKET, option, size)
        elif copy >= 0:
            os.close(copy)
    os.close(handle)


class Flow:
    """One process. A `timeout` of 12 lasts 34 ms, and each step doubles that."""

    def __init__(self, host: Host, service: str = "rc", qps: int = 1, timeout: int = 18, retries: int = 0,
                 settings: Optional[Mapping[str, object]] = None) -> None:
        user: dict[str, Any] = {"user": 0} if "af_packet" in str(host.settings.get("dpdk.device")) else {}
        self.address = host.address
        self.all = range(qps)
        self.process = host.start(
            host.build / "tests/roce/flow", host.address, service, qps, timeout, retries,
            settings={"protocol": "roce", "log": "info", **(settings or {})}, **user)
        self.orders = 0
        *self.grant, numbers = self.answer().split(maxsplit=2)
        self.numbers = numbers.split()

    def answer(self) -> str:
        self.process.wait_until(lambda: self.process.stdout.count("\n") > self.orders, "answering")
        return self.process.stdout.splitlines()[self.orders]

    def ask(self, order: str, *words: object, qps: Optional[range] = None) -> str:
        qps = qps or self.all
        self.orders += 1
        self.process.send_line(" ".join(map(str, (order, qps.start, len(qps), *words))))
        return self.answer()

    def connect(self, other: "Flow", first: int = 0) -> tuple["Flow", "Flow"]:
        """Joins all of the other's QPs to as many of ours."""
        ours = range(first, first + len(other.all))
        self.ask("connect", other.address, *other.grant, *other.numbers, qps=ours)
        other.ask("connect", self.address, *self.grant, *self.numbers[ours.start:ours.stop])
        return self, other

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        threads = list(Path(f"/proc/{self.process.pid}/task").glob("*/status"))
        self.process.wait_until(lambda: all("State:\tT" in each.read_text() for each in threads), "stopping")
        yield
        self.process.send_signal(signal.SIGCONT)

    def counters(self) -> dict[str, int]:
        """Ends the process."""
        return counters(self.process.wait().stderr)


def pair(server_host: Host, client_host: Host, **how: Any) -> tuple[Flow, Flow]:
    return Flow(server_host, **how).connect(Flow(client_host, **how))


def check_last_ack(server_host: Host, client_host: Host, operation: str, how: str) -> None:
    receiver, sender = pair(server_host, client_host)
    receiver.ask("receive", 1, 700)
    receiver.ask("leave", how)
    sender.ask(operation, 1, 700)
    assert sender.ask("await", 1) == "ok"
    receiver.process.wait(status=None)


def check_troubled_qps(server_host: Host, client_host: Host, trouble: str, size: int) -> None:
    """The sound QP must be done long before the first dead one gives up, after 17 s."""
    server, client = pair(server_host, client_host, qps=1500, retries=7)
    sound, troubled = range(1), range(1, 1500)
    if trouble == "dead":
        server.ask("break", qps=troubled)
    client.ask("send", 1, size, qps=troubled)
    for operation in ("write", "read"):
        client.ask(operation, 3, 200_000, qps=sound)
        assert client.ask("await", 3, qps=sound) == "ok"
    if trouble == "waiting":
        server.ask("receive", 1, size, qps=troubled)
        assert client.ask("await", 1, qps=troubled) == "ok"
