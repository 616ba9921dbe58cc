"""Starts and stops the lab's emulated Linux guest."""

import os
import secrets
from pathlib import Path
from typing import Optional

from harness.process import Process

KERNEL_PEER = Path(__file__).resolve().parents[2] / "tests/lab/kernel-peer"
# The first boot also fetches a kernel and builds siw.
BOOT_LIMIT = 1800.0


class KernelPeer:
    """One run's own guest and network namespace."""

    def __init__(self) -> None:
        self.name = f"test-{secrets.token_hex(4)}"
        self.namespace = f"kernel-peer-{self.name}"
        self.driver: Optional[str] = None

    def start(self, *arguments: object) -> Process:
        return Process([KERNEL_PEER, *arguments], env={**os.environ, "KERNEL_PEER_LAB": self.name})

    def boot(self, driver: str) -> None:
        """Keeps a guest that already has this driver, unless its kernel has crashed."""
        if driver != self.driver or self.start("cancel").wait(None).status != 0:
            self.down()
            self.start("up", driver).wait(timeout=BOOT_LIMIT)
            self.driver = driver

    def down(self) -> None:
        self.driver = None
        self.start("down").wait()
