# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Turning fio's report on a job, and the process's counters around it, into a sample."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config import BLOCK, MIB
from harness.fio import Fio

from .plan import Sample

PERCENTILES = {"p50_us": "50.000000", "p99_us": "99.000000", "p999_us": "99.900000"}
STATE_AT_START = ("fragmentation_percent", "compacted_blocks")


@dataclass
class Reading:
    time: float
    cpu_all: float
    # Without the time that the update thread spent in polls that found nothing to do.
    cpu_work: float
    # The update thread's time in the other polls.
    update_busy: float
    rss_mib: float
    spdk_threads: int
    # Empty for a bdev that is no volume.
    stats: dict[str, Any]


def read(fio: Fio, volume: str | None) -> Reading:
    stats = fio.call("bdev_pac_get_stats", name=volume) if volume else {}
    if stats and (stats["state"] != "online" or stats["integrity_errors"] or stats["io_errors"]):
        raise fio.error(f"has an unhealthy volume: {stats}")
    app = fio.call("bench_get_app_thread")
    cpu_all = app["process_cpu_ns"] / 1e9
    busy = app["busy_ticks"] / app["tick_rate"]
    cpu_work = cpu_all - app["cpu_ns"] / 1e9 + busy
    rss = int(Path(f"/proc/{fio.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return Reading(time.monotonic(), cpu_all, cpu_work, busy, rss / MIB, app["spdk_threads"], stats)


def sample(job: Any, start: Reading, end: Reading) -> Sample:
    """The readings take in the ramp, which fio's figures do not, so only their rates are used."""
    rate = job["read"]["bw_bytes"] + job["write"]["bw_bytes"]
    iops = job["read"]["iops"] + job["write"]["iops"]
    seconds = end.time - start.time
    cpu_all = end.cpu_all - start.cpu_all
    latency = max(job["read"], job["write"], key=lambda side: side["total_ios"])["lat_ns"]
    figures = {
        "mb_s": rate / 1e6,
        # Unlike the latencies, this takes in the flushes.
        "period_us": 1e6 / iops,
        "mean_us": latency["mean"] / 1e3,
        **{name: latency["percentile"][key] / 1e3 for name, key in PERCENTILES.items()},
        "cpu_all": cpu_all / seconds / rate * 1e9,
        # Ticks go on while a thread is preempted or in fsync, and CPU time does not.
        "cpu_work": min(cpu_all, end.cpu_work - start.cpu_work) / seconds / rate * 1e9,
        "rss_mib": end.rss_mib,
        "spdk_threads": end.spdk_threads,
    }
    if not end.stats:
        return figures

    def grown(counter: str) -> int:
        return int(end.stats[counter] - start.stats[counter])

    figures["seals_s"] = grown("seals") / seconds
    figures["misses_per_io"] = grown("cache_misses") / seconds / iops
    figures |= {name: value for name, value in start.stats.items() if name in STATE_AT_START}
    if data := grown("data_bytes_written"):
        figures["extra_percent"] = 100 * grown("meta_bytes_written") / data
        figures["update_us"] = (end.update_busy - start.update_busy) * 1e6 / (data / BLOCK)
    return figures
