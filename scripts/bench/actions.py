# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What is done to a bdev, or asked of it, by RPC."""

import time
from typing import Any

from harness.config import BLOCK
from harness.iostat import iostat

from .plan import Action, Sample, Subject

SCRUB_TIMEOUT = 600


def _run_scrub(subject: Subject, **options: Any) -> Any:
    subject.fio.call("bdev_pac_scrub_start", name=subject.name, **options)
    deadline = time.monotonic() + SCRUB_TIMEOUT
    while time.monotonic() < deadline:
        time.sleep(0.1)
        progress = subject.fio.call("bdev_pac_get_stats", name=subject.name)["scrub"]
        if progress["state"] == "finished" and not progress["bad_blocks"]:
            return progress
        if progress["state"] != "running":
            raise subject.fio.error(f"ended a scrub with {progress}")
    raise subject.fio.error(f"did not finish a scrub in {SCRUB_TIMEOUT} s")


def scrub(subject: Subject) -> Sample:
    progress = _run_scrub(subject)
    return {"mb_s": progress["verified_blocks"] * BLOCK / 1e3 / max(1, progress["elapsed_ms"])}


def compact(subject: Subject) -> Sample:
    _run_scrub(subject, compact=True)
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


def start_counting(subject: Subject) -> Sample:
    subject.fio.call("bdev_pac_seal", name=subject.name)
    for name in subject.name, subject.base_name:
        subject.fio.call("bdev_reset_iostat", name=name)
    return {}


def count_bytes(subject: Subject) -> Sample:
    """By the base's own count, and after a checkpoint, so that nothing is left owing."""

    def written(name: str) -> int:
        return int(iostat(subject.fio, name)["bytes_written"])

    subject.fio.call("bdev_pac_seal", name=subject.name)
    return {"extra_percent": 100 * (written(subject.base_name) / written(subject.name) - 1)}
