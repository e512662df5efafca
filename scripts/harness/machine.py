# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What a machine remembers of volumes' owners until it reboots: the witnesses."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

VARIABLE = "PAC_RUNTIME_DIR"


@contextmanager
def own_runtime_dir() -> Iterator[Path]:
    """Programs that start within this block keep their witnesses in a new folder, in memory."""
    with (
        tempfile.TemporaryDirectory(prefix="pac_run.", dir="/dev/shm") as name,
        mock.patch.dict(os.environ, {VARIABLE: name}),
    ):
        yield Path(name)


def reboot() -> None:
    """Forget the witnesses. Every target must have ended."""
    for witness in Path(os.environ[VARIABLE]).iterdir():
        witness.unlink()
