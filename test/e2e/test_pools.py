# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Clients take every bdev_io and iobuf that there is, and their I/O still ends."""

import pytest

import bases
import stock
from bases import Stack, assert_untroubled
from harness.config import KIB, call
from model import Load, Model

SCARCE = [
    call("bdev_set_options", bdev_io_pool_size=63, bdev_io_cache_size=8, bdev_auto_examine=False,
         iobuf_small_cache_size=2, iobuf_large_cache_size=1),
    call("iobuf_set_options", small_pool_count=64, large_pool_count=16),
    call("accel_set_options", small_cache_size=1, large_cache_size=1),
]  # fmt: skip

KINDS = {
    "aio": bases.aio,
    "raid0": lambda volume: bases.raid(volume, "raid0"),
    "raid1": lambda volume: bases.raid(volume, "raid1"),
    "boundary": lambda volume: bases.malloc(volume, optimal_io_boundary=3),
    "lvol": bases.lvol,
}


@pytest.mark.parametrize("kind", KINDS)
def test_deep_queues_over_nvme_tcp(folder, start, kind):
    volume = Stack(folder, assume_durable=True)
    KINDS[kind](volume)
    transport = {"num_shared_buffers": 32, "buf_cache_size": 1}
    volume.attach(start(calls=SCARCE, transport=transport, reactors=2))
    volume.format(size_mib=4)
    model, disk = Model(1024), volume.connect(queues=4)

    def pool_ran_dry():
        pools = {each["module"]: each for each in volume.target.call("iobuf_get_stats")}
        return pools["nvmf_TCP"]["large_pool"]["retry"] > 0

    load = Load(model, disk, seed=1, depth=400)
    load.start(700)
    load.start_until(pool_ran_dry, "an empty pool")
    load.run(0)
    model.verify(disk)
    assert_untroubled(volume)


def test_deep_queue_from_bdevperf(folder, target):
    volume = Stack(folder)
    calls = [*SCARCE, *volume.prerequisites(), volume.create_call(format=True)]
    stock.bdevperf(folder, calls, "verify", 512, 32 * KIB)

    volume.attach(target)
    volume.open()
    assert any(volume.connect().read(0))
