# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""SPDK's own counters of a bdev."""

from typing import Any

from .fio import Fio
from .target import Target


def iostat(process: Target | Fio, bdev: str) -> Any:
    """The name may be an alias. No parameter selects one bdev's counters in every SPDK."""
    (found,) = process.call("bdev_get_bdevs", name=bdev)
    every = process.call("bdev_get_iostat")["bdevs"]
    return next(each for each in every if each["name"] == found["name"])
