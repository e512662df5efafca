# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Holding fio's jobs at their start and their end, so that something can be done in between."""

import os
import select
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.process import Process

# For a fill or an ageing of many GiB on a slow disk.
JOB_TIMEOUT = 900
SIDES = ("prerun", "postrun")


class Gate:
    """A job announces itself with a line on one FIFO, and waits for a line on another."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._fifos = {}
        for name in "here", *SIDES:
            os.mkfifo(folder / name)
            self._fifos[name] = os.open(folder / name, os.O_RDWR)
            cleanup.callback(os.close, self._fifos[name])

    @staticmethod
    def options(job: str) -> dict[str, str]:
        """fio runs these in the folder, and redirects the output of their last part."""
        return {f"exec_{side}": f"echo {job}.{side} >here && read -r _ <{side}" for side in SIDES}

    @contextmanager
    def holding(self, fio: Process, job: str, side: str, threads: int) -> Iterator[None]:
        """Wait for all of a job's threads, and let them go after the with block."""
        deadline = time.monotonic() + JOB_TIMEOUT
        wanted, heard = f"{job}.{side}\n".encode() * threads, b""
        while heard != wanted:
            if select.select([self._fifos["here"]], [], [], 1)[0]:
                heard += os.read(self._fifos["here"], len(wanted))
            fio.check_running()
            # fio goes on to the next job when one fails.
            if not wanted.startswith(heard):
                raise fio.error(f"gave up its job {job}")
            if time.monotonic() > deadline:
                raise fio.error(f"made no progress in {JOB_TIMEOUT} s")
        yield
        os.write(self._fifos[side], b"\n" * threads)
