# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The pending table, the update thread and the stats that show them."""

import time

from harness.config import BLOCK, MIB
from harness.process import wait_for
from harness.volume import Volume
from model import content


def test_newer_write_overrides_a_pending_one(volume):
    volume.format(update_rate=0)
    disk = volume.connect()
    for version in range(1, 201):
        disk.write(7, content(7, version))
    stats = volume.stats()
    assert (stats["overrides"], stats["queue_depth"]) == (199, 1)
    assert stats["data_bytes_written"] == 200 * BLOCK
    assert disk.read(7) == content(7, 200)


def test_update_rate_paces_the_tree(volume):
    rate = 20
    began = time.monotonic()
    volume.format(update_rate=rate, queue_size=16384)
    volume.connect().write(0, content(0, 1, 2000))
    wait_for(lambda: volume.stats()["queue_depth"] < 2000, "the background updates")
    depth = volume.stats()["queue_depth"]
    # A slow machine only loosens this bound. Eight leaves may start at once, and one be early.
    assert 2000 - depth <= rate * (time.monotonic() - began) + 9 * 96

    volume.close()
    volume.open(update_rate=1_000_000, queue_size=16384)
    volume.connect().write(0, content(0, 2, 2000))
    wait_for(lambda: volume.stats()["queue_depth"] == 0, "the queue to be applied")
    assert volume.stats()["seals"] <= 1


def test_queue_is_drained_only_above_the_low_watermark(volume):
    volume.format(update_rate=0, queue_size=1000, low_watermark=30)
    disk = volume.connect()
    disk.write(0, content(0, 1, 300))
    disk.flush()
    assert volume.stats()["queue_depth"] == 300
    disk.write(300, content(300, 1))
    wait_for(lambda: volume.stats()["queue_depth"] <= 300, "the queue to be applied")
    assert volume.stats()["throttles"] == 0


def test_writers_wait_at_the_high_watermark(volume):
    """One command's 32 blocks stay below the low watermark, and two are above the high one."""
    volume.format(update_rate=0, queue_size=1000, high_watermark=6, low_watermark=4)
    disk = volume.connect()
    disk.write(0, content(0, 1, 4096))
    stats = volume.stats()
    assert stats["throttles"] > 0
    assert stats["queue_depth"] <= 60
    assert disk.read(0, 4096) == content(0, 1, 4096)


def test_update_thread_takes_another_core_unless_told(folder, start):
    volume = Volume(folder, 64 * MIB)
    target = start(reactors=2)
    volume.attach(target)

    def threads_on(core):
        reactors = target.call("framework_get_reactors")["reactors"]
        (reactor,) = (reactor for reactor in reactors if reactor["lcore"] == core)
        return [thread["name"] for thread in reactor["lw_threads"] if "pac" in thread["name"]]

    volume.format()
    assert volume.stats()["update_core"] == 1
    assert (len(threads_on(0)), len(threads_on(1))) == (0, 1)
    volume.close()

    volume.open(update_cpumask="0x1")
    assert volume.stats()["update_core"] == 0
    assert len(threads_on(0)) == 1


def test_stats_name_the_kernels_that_the_log_does(volume):
    volume.format()
    stats = volume.stats()
    for kernel in (stats["crypto_kernel"], stats["hash_kernel"]):
        assert kernel
        assert kernel in volume.target.log()
