# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What is done to a bdev, or asked of it, by RPC."""

import time
from collections.abc import Callable
from typing import Any

from harness.config import BLOCK
from harness.iostat import iostat

from .plan import Action, Sample, Subject

TIMEOUT = 600


def _wait(subject: Subject, what: str, is_over: Callable[[Any], bool]) -> Any:
    """Return the stats that show it to be over."""
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if is_over(stats := subject.fio.call("bdev_pac_get_stats", name=subject.name)):
            return stats
    raise subject.fio.error(f"did not finish {what} in {TIMEOUT} s")


def scrub(subject: Subject) -> Sample:
    subject.fio.call("bdev_pac_scrub_start", name=subject.name)
    progress = _wait(subject, "a scrub", lambda s: s["scrub"]["state"] != "running")["scrub"]
    if progress["state"] != "finished" or progress["bad_blocks"]:
        raise subject.fio.error(f"ended a scrub with {progress}")
    return {"mb_s": progress["verified_blocks"] * BLOCK / 1e3 / max(1, progress["elapsed_ms"])}


def idle(subject: Subject) -> Sample:
    """Give a volume all the idle time that it has a use for."""
    _wait(subject, "compacting", lambda stats: not stats["compacting"])
    return {}


def set_options(**options: Any) -> Action:
    def action(subject: Subject) -> Sample:
        subject.fio.call("bdev_pac_set_options", name=subject.name, **options)
        return {}

    return action


def usable_share(subject: Subject) -> Sample:
    def size(name: str) -> int:
        (info,) = subject.fio.call("bdev_get_bdevs", name=name)
        return int(info["num_blocks"] * info["block_size"])

    return {"usable_percent": 100 * size(subject.name) / size(subject.base_name)}


def _checkpoint(subject: Subject) -> None:
    if subject.is_volume:
        subject.fio.call("bdev_pac_seal", name=subject.name)


def start_counting(subject: Subject) -> Sample:
    _checkpoint(subject)
    for name in subject.name, subject.base_name:
        subject.fio.call("bdev_reset_iostat", name=name)
    return {}


def count_bytes(subject: Subject) -> Sample:
    """By the base's own count, and after a checkpoint, so that nothing is left owing."""

    def written(name: str) -> int:
        return int(iostat(subject.fio, name)["bytes_written"])

    _checkpoint(subject)
    ratio = written(subject.base_name) / written(subject.name)
    return {"bytes_per_byte": ratio, "extra_percent": 100 * (ratio - 1)}
