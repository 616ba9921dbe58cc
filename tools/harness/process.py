"""A child process whose every wait has a time limit, and whose failures show its output."""

import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO, Callable, Mapping, Optional, Sequence

from harness.ports import is_listening

# Only a hang should reach it, however loaded the machine is.
TIME_LIMIT = 20.0


class ProcessError(AssertionError):
    pass


def _text_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


def cpu_seconds_of(pid: int) -> float:
    """The time that a process has spent on a processor. The clock's id is clock_getcpuclockid's."""
    return time.clock_gettime(~pid << 3 | 2)


class Process:
    def __init__(
        self,
        command: Sequence[object],
        env: Optional[Mapping[str, str]] = None,
        cwd: Optional[Path] = None,
    ) -> None:
        self.command = [str(word) for word in command]
        self.status: Optional[int] = None  # Negative for a signal.
        # Files, because a pipe that nobody reads would stop the child.
        self._files = [tempfile.TemporaryFile("a+b"), tempfile.TemporaryFile("a+b")]
        self._final_output: list[str] = []
        self._child = subprocess.Popen(
            self.command, env=env, cwd=cwd, bufsize=0, start_new_session=True,
            stdin=subprocess.PIPE, stdout=self._files[0], stderr=self._files[1])
        self.pid = self._child.pid
        self._exit_event = os.pidfd_open(self.pid)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def stdout(self) -> str:
        return self._final_output[0] if self._final_output else _text_of(self._files[0])

    @property
    def stderr(self) -> str:
        return self._final_output[1] if self._final_output else _text_of(self._files[1])

    def describe(self) -> str:
        state = "running" if self.status is None else f"status {self.status}"
        output = f"{self.stdout[-4000:]}{self.stderr[-4000:]}"
        return f"$ {shlex.join(self.command)}  [{state}]\n{output}"

    def has_exited(self, within: float = 0) -> bool:
        if self.status is not None:
            return True
        watcher = select.poll()
        watcher.register(self._exit_event, select.POLLIN)
        return bool(watcher.poll(within * 1000))

    def wait(self, status: Optional[int] = 0, timeout: float = TIME_LIMIT) -> "Process":
        """Waits for the exit, and demands `status` unless that is None."""
        self.close_input()
        in_time = self.has_exited(within=timeout)
        self.kill()
        if not in_time:
            raise ProcessError(f"still running after {timeout:g} s:\n{self.describe()}")
        if status is not None and self.status != status:
            raise ProcessError(f"expected status {status}:\n{self.describe()}")
        return self

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = TIME_LIMIT) -> None:
        """Returns as soon as `condition` holds, and fails at once if the process exits first."""
        deadline = time.monotonic() + timeout
        pause = 0.001
        while not condition():
            if self.has_exited(within=pause) and not condition():
                self.kill()
                raise ProcessError(f"exited before {what}:\n{self.describe()}")
            if time.monotonic() > deadline:
                raise ProcessError(f"waited {timeout:g} s for {what}:\n{self.describe()}")
            pause = min(pause * 1.5, 0.02)

    def wait_for_listener(self, port: int, timeout: float = TIME_LIMIT) -> "Process":
        self.wait_until(lambda: is_listening(port, self.pid), f"listening on port {port}", timeout)
        return self

    def wait_for_output(self, text: str, timeout: float = TIME_LIMIT) -> "Process":
        self.wait_until(lambda: text in self.stdout or text in self.stderr, f"printing {text!r}", timeout)
        return self

    def send_line(self, line: str = "") -> None:
        assert self._child.stdin
        self._child.stdin.write(f"{line}\n".encode())

    def send_signal(self, number: int) -> None:
        signal.pidfd_send_signal(self._exit_event, number)

    def cpu_seconds(self) -> float:
        return cpu_seconds_of(self.pid)

    def kill(self) -> None:
        """Ends the process and its group. The child is reaped only here, so its id cannot be another's."""
        if self.status is not None:
            return
        os.killpg(self.pid, signal.SIGKILL)
        self.status = self._child.wait()
        self.close_input()
        os.close(self._exit_event)
        self._final_output = [_text_of(file) for file in self._files]
        for file in self._files:
            file.close()

    def close_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()
