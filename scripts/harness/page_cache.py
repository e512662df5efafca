# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The kernel's cache of files, for benchmarks that must read from the disk."""

import os
from pathlib import Path


def cache_drop(folder: Path) -> None:
    """Take the folder's files out of the page cache, unless they are dirty."""
    for path in folder.rglob("*"):
        file = os.open(path, os.O_RDONLY)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(file)
