# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""SPDK's own counters of a bdev."""

from typing import Any

from .fio import Fio
from .target import Target


def _ask(process: Target | Fio, bdev: str, **options: Any) -> Any:
    """Asking for all bdevs would wait for the thread of a fio job that is being held."""
    # SPDK 25.09 has only the parameter name, and from 26.05 there is only names.
    year = process.call("spdk_get_version")["fields"]["major"]
    chosen = {"names": [bdev]} if year >= 26 else {"name": bdev}
    return process.call("bdev_get_iostat", **chosen, **options)


def iostat(process: Target | Fio, bdev: str) -> Any:
    return _ask(process, bdev)["bdevs"][0]


def iostat_by_thread(process: Target | Fio, bdev: str) -> Any:
    return _ask(process, bdev, per_channel=True)["channels"]
