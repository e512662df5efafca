# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Attach strace to a process that a test has started."""

import subprocess
from contextlib import contextmanager


@contextmanager
def attached(argv):
    """Run this strace command, from the moment at which it has attached."""
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as strace:
        try:
            assert b"attached" in strace.stderr.readline()
            yield
        finally:
            strace.terminate()
