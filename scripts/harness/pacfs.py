# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""File systems on FUSE, served by a process that never outlives its owner."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import config
from .paths import BUILD
from .process import TIMEOUT, Process, wait_for

PACFS = BUILD / "bin" / "pacfs"


class Mount(Process):
    """Runs a command that serves a mount in the foreground. Leaving the block unmounts it."""

    def __init__(
        self, argv: Sequence[str | Path], path: Path, env: Mapping[str, str] | None = None
    ) -> None:
        path.mkdir(exist_ok=True)
        self.path = path
        super().__init__(argv, path.parent, env)
        try:
            wait_for(self._is_mounted, f"a mount on {path}")
        except BaseException:
            self.abandon()
            raise

    def _is_mounted(self) -> bool:
        self.check_running()
        return os.path.ismount(self.path)

    def __exit__(self, *error: object) -> None:
        try:
            if error[0] is None and not self.stopped:
                self.unmount()
        finally:
            self.abandon()

    def unmount(self) -> None:
        """Returns once the process has exited successfully. A mount can be busy for a moment."""
        argv: list[str | Path] = ["fusermount3", "-u", self.path]
        wait_for(lambda: subprocess.call(argv, timeout=TIMEOUT) == 0, f"an unmount of {self.path}")
        self.wait(10 * TIMEOUT)

    def abandon(self) -> None:
        """Kill the process, and remove the mount that it leaves."""
        self.kill()
        subprocess.run(["fusermount3", "-quz", self.path], check=False, timeout=TIMEOUT)


class Pacfs:
    """A store, its key, its anchor and its mount point, all in one folder."""

    def __init__(self, folder: Path, anchor: str | None = None) -> None:
        self.store, self.path, self.anchor = folder / "store", folder / "mnt", folder / "anchor"
        self.key = config.write_key(folder / "key", os.urandom(32))
        self.uri = anchor or f"file:{self.anchor}"

    def words(self, command: str, *options: str) -> list[str | Path]:
        return [PACFS, command, "-k", self.key, "-a", self.uri, *options, self.store]

    def init(self, *options: str) -> None:
        subprocess.run(self.words("init", *options), check=True, timeout=TIMEOUT)

    def mount(self, *options: str, under: Sequence[str] = ()) -> Mount:
        return Mount([*under, *self.words("mount", "-f", *options), self.path], self.path)

    def status(self) -> Any:
        return json.loads(subprocess.check_output([PACFS, "status", self.path], timeout=TIMEOUT))
