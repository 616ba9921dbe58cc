"""A place where a test runs programs: this machine's loopback, or a network namespace."""

import ctypes
import os
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional, Sequence

from harness.process import TIME_LIMIT, Process
from support.stage import IS_ROOT, USER_ID

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_CLONE_NEWNET = 0x40000000


def _enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


@dataclass
class Host:
    build: Path
    scratch: Path  # The working directory and HOME of what runs here.
    processes: list[Process]  # The test's, which are killed when it ends.
    namespace: Optional[str] = None
    interface: str = "lo"
    address: str = "127.0.0.1"
    address6: str = "::1"
    settings: dict[str, object] = field(default_factory=dict)  # For every `weft run` here.

    @property
    def weft(self) -> Path:
        return self.build / "tools/weft"

    def spawn(
        self, *command: object, env: Optional[Mapping[str, Optional[str]]] = None, user: int = USER_ID
    ) -> Process:
        """Starts a program as it is, in a clean environment. None in `env` removes a variable."""
        prefix = ["ip", "netns", "exec", self.namespace] if self.namespace else []
        if IS_ROOT and user != 0:
            prefix += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        variables = {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.scratch),
            "LC_ALL": "C.UTF-8",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"),  # Selects another rdma-core.
            **(env or {}),
        }
        present = {name: value for name, value in variables.items() if value is not None}
        self.processes.append(Process([*prefix, *command], env=present, cwd=self.scratch))
        return self.processes[-1]

    def start(self, *command: object, settings: Optional[Mapping[str, object]] = None, **how: Any) -> Process:
        """Starts a program under `weft run`."""
        flags = [f"--set={key}={value}" for key, value in {**self.settings, **(settings or {})}.items()]
        return self.spawn(self.weft, "run", *flags, "--", *command, **how)

    def run(
        self, *command: object, status: Optional[int] = 0, timeout: float = TIME_LIMIT, **how: Any
    ) -> Process:
        """Runs a program under `weft run` to its end, and demands `status` unless that is None."""
        return self.start(*command, **how).wait(status, timeout)

    def command(self, *arguments: object, status: Optional[int] = 0, **how: Any) -> Process:
        """Runs `weft ARGUMENTS...` to its end."""
        return self.spawn(self.weft, *arguments, **how).wait(status)

    def run_pair(
        self, server: Sequence[object], client: Sequence[object], port: int, **how: Any
    ) -> tuple[Process, Process]:
        """Runs a server, and a client once that listens on `port`. Both must succeed."""
        listener = self.start(*server, **how).wait_for_listener(port)
        finished_client = self.run(*client, **how)
        return listener.wait(), finished_client

    def as_root(self, *command: object) -> Process:
        """For `ip`, `tc` and `ethtool` within a namespace."""
        return self.spawn(*command, user=0).wait()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that this thread makes meanwhile belong to this host."""
        if not self.namespace:
            yield
            return
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.namespace}") as there:
            _enter_namespace(there.fileno())
            try:
                yield
            finally:
                _enter_namespace(home.fileno())
