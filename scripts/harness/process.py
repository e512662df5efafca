# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A child process whose every wait is bounded, and which never outlives its owner."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

# Only a hang should reach this, however loaded the machine is.
TIMEOUT = 60.0

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.01)
    return value


class ProcessError(Exception):
    pass


class Process:
    """Start it from a thread that outlives it: the kernel kills it when that thread ends."""

    def __init__(
        self, argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str] | None = None
    ) -> None:
        # Whether its owner has ended it or waited for it, as opposed to its having died.
        self.stopped = False
        self._name = Path(argv[0]).name
        self._output = bytearray()
        self._output_lock = threading.Lock()
        # The output goes to a pipe, and SIGXFSZ stays ignored as it is in Python, so that a
        # limit on file size only makes the child's writes to its disks fail.
        self._pipe, child_end = os.pipe()
        self._child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *argv],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=child_end,
            stderr=child_end,
            restore_signals=False,
        )
        os.close(child_end)
        os.set_blocking(self._pipe, False)
        self._pipe_open = True
        threading.Thread(target=self._collect, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._child.pid

    def resident(self) -> int:
        """The bytes of its memory that are resident."""
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def log(self) -> str:
        """Everything that the process has printed so far."""
        with self._output_lock:
            self._drain()
            return self._output.decode(errors="replace")

    def error(self, what: str) -> ProcessError:
        return ProcessError(f"{self._name} {what}; its last output:\n{self.log()[-4000:]}")

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise self.error(f"exited with status {self._child.returncode}")

    def wait(self, timeout: float = TIMEOUT) -> None:
        """Wait for a successful exit."""
        self.stopped = True
        try:
            status = self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.error(f"did not exit in {timeout:.0f} s") from None
        if status != 0:
            raise self.error(f"exited with status {status}")

    def terminate(self) -> None:
        """Send SIGTERM, and wait for a successful exit."""
        self._child.send_signal(signal.SIGTERM)
        self.wait()

    def kill(self) -> None:
        self.stopped = True
        self._child.kill()
        self._child.wait(TIMEOUT)

    def _drain(self) -> None:
        while self._pipe_open and select.select([self._pipe], [], [], 0)[0]:
            chunk = os.read(self._pipe, 1 << 16)
            self._output += chunk
            self._pipe_open = bool(chunk)

    def _collect(self) -> None:
        while self._pipe_open:
            select.select([self._pipe], [], [])
            with self._output_lock:
                self._drain()
        os.close(self._pipe)
