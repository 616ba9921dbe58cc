"""Runs the two ends of tests/trust/leaver.c."""

import signal
from pathlib import Path
from typing import Any

from support.host import Host


class Transfer:
    BLOCK_SIZE = 20011

    def __init__(self, server: Host, client: Host, port: int, way: str, **how: Any) -> None:
        command = [server.build / "tests/trust/leaver", server.address, port]
        self.receiver = server.start(*command, "receive", **how).wait_for_output("listening 0")
        self.sender = client.start(*command, way, **how).wait_for_output("connected 0")
        self.receiver.wait_for_output("connected 0")
        self.completed = 0

    def stop_receiver(self) -> "Transfer":
        self.receiver.send_signal(signal.SIGSTOP)
        states = list(Path(f"/proc/{self.receiver.pid}/task").glob("*/status"))
        self.receiver.wait_until(lambda: all("(stopped)" in path.read_text() for path in states), "stopping")
        return self

    def send(self) -> "Transfer":
        self.sender.send_line()
        self.completed = int(self.sender.wait_for_output("completed ").stdout.split()[-1])
        return self

    def expect_all_to_arrive(self) -> None:
        self.receiver.send_line(str(self.completed))
        self.receiver.send_signal(signal.SIGCONT)
        assert self.receiver.wait_for_output("intact ").stdout.endswith(f"intact {self.completed}\n")
