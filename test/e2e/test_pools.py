# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Clients take every bdev_io and iobuf that there is, and their I/O still ends."""

import pytest

import bases
import stock
from bases import Stack, assert_untroubled
from etcd import paused
from harness.config import KIB, call
from harness.iostat import iostat_by_thread
from model import Load, Model, content

TRANSPORT = {"num_shared_buffers": 32, "buf_cache_size": 1}


def scarce(pool=63, cache=8):
    """Four threads take a cache from the pool: the app thread, two of NVMe-oF, and the volume's."""
    return [
        call("bdev_set_options", bdev_io_pool_size=pool, bdev_io_cache_size=cache,
             bdev_auto_examine=False, iobuf_small_cache_size=2, iobuf_large_cache_size=1),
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
    volume.attach(start(calls=scarce(), transport=TRANSPORT, reactors=2))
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


def run_at_once(volume, disk, commands):
    """The target finds them all in one poll."""
    with paused(volume.target):
        for command in commands:
            disk.submit(command)
    assert [disk.wait(command) for command in commands] == [0] * len(commands)


def test_flushes_take_what_a_thin_lvol_needs_once_it_has_allocated(folder, start):
    volume = Stack(folder, assume_durable=True)
    bases.lvol(volume)
    volume.attach(start(calls=scarce(), transport=TRANSPORT, reactors=2))
    volume.format(size_mib=32)
    disk = volume.connect()
    for first in range(0, 100, 5):
        writes = [disk.write_command(at, content(at, 1)) for at in range(first, first + 5)]
        run_at_once(volume, disk, writes + [disk.flush_command() for _ in range(100)])
    assert disk.read(0, 100) == content(0, 1, 100)
    assert_untroubled(volume)


def test_pieces_of_split_writes_leave_room_for_what_lies_beneath(folder, start):
    """Each write is a bdev_io and four or five pieces, and the update thread has only 16."""
    volume = Stack(folder, assume_durable=True)
    bases.lvol(volume, cluster=32 * KIB)
    volume.attach(start(calls=scarce(4 * 16, cache=16), transport=TRANSPORT, reactors=2))
    volume.format(size_mib=32)
    disk = volume.connect()
    for first in range(0, 5 * 256, 256):
        starts = range(first, first + 256, 32)
        run_at_once(volume, disk, [disk.write_command(at, content(at, 1, 32)) for at in starts])
    assert disk.read(0, 5 * 256) == content(0, 1, 5 * 256)
    assert_untroubled(volume)


@pytest.mark.parametrize(
    ("kind", "pool", "direct"),
    [("aio", 255, False), ("aio", 1023, True), ("raid0", 4095, False), ("raid0", 8191, True)],
)
def test_a_reactor_forwards_only_where_its_base_could_starve(folder, start, kind, pool, direct):
    volume = Stack(folder)
    KINDS[kind](volume)
    small = call("bdev_set_options", bdev_io_pool_size=pool, bdev_io_cache_size=8)
    volume.attach(start(calls=[small], reactors=2))
    volume.format(size_mib=4)
    disk = volume.connect()
    disk.write(0, content(0, 1))
    assert disk.read(0) == content(0, 1)

    names = {each["id"]: each["name"] for each in volume.target.call("thread_get_stats")["threads"]}
    channels = iostat_by_thread(volume.target, volume.params["base_bdev_name"])
    readers = [names[each["thread_id"]] for each in channels if each["num_read_ops"] > 0]
    assert any(name.startswith("nvmf") for name in readers) == direct


def test_deep_queue_from_bdevperf(folder, target):
    volume = Stack(folder)
    calls = [*scarce(), *volume.prerequisites(), volume.create_call(format=True)]
    stock.bdevperf(folder, calls, "verify", 512, 32 * KIB)

    volume.attach(target)
    volume.open()
    assert any(volume.connect().read(0))
