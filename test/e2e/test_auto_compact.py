# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An aged volume makes contiguous, in idle time, what its clients use in bulk."""

import random
import time

import pytest

from bases import assert_untroubled
from harness.config import BLOCK, MIB
from harness.iostat import iostat
from harness.process import wait_for
from model import content
from upkeep import reopened

BLOCKS = 16 * MIB // BLOCK
CHUNK = 32
# Longer than the volume needs to find itself idle.
IDLE_SECONDS = 2.5


@pytest.fixture
def aged(volume):
    """Full, and with no two neighbouring blocks written together."""
    volume.format(size_mib=BLOCKS * BLOCK // MIB)
    disk = volume.connect()
    for _ in range(2):
        order = random.Random(disk.blocks + volume.stats()["seals"]).sample(range(BLOCKS), BLOCKS)
        disk.run(*(disk.write_command(block, content(block, 1)) for block in order))
        volume.seal()
    return volume


def base_count(volume, name):
    return iostat(volume.target, volume.base)[name]


def read_in_bulk(volume, first=0, end=BLOCKS):
    """Returns how many reads of the base each chunk took."""
    disk, before = volume.connect(), base_count(volume, "num_read_ops")
    data = disk.run(*(disk.read_command(block, CHUNK) for block in range(first, end, CHUNK)))
    assert data == content(first, 1, end - first)
    return (base_count(volume, "num_read_ops") - before) / ((end - first) / CHUNK)


def await_rest(volume):
    wait_for(lambda: not volume.stats()["compacting"], "the end of the compaction")
    return volume.stats()["compacted_blocks"]


def assert_writes_nothing(volume):
    before = base_count(volume, "bytes_written")
    time.sleep(IDLE_SECONDS)
    assert base_count(volume, "bytes_written") == before
    assert not volume.stats()["compacting"]


def test_ranges_read_in_bulk_become_contiguous_and_then_stay_put(aged):
    assert read_in_bulk(aged) > 24
    assert BLOCKS * 0.9 < await_rest(aged) <= 4 * BLOCKS
    assert read_in_bulk(aged) < 4
    assert_writes_nothing(aged)
    assert_untroubled(aged)
    assert reopened(aged).read(0, BLOCKS) == content(0, 1, BLOCKS)


def test_a_small_range_costs_few_writes(aged):
    end = 8 * CHUNK
    read_in_bulk(aged, 0, end)
    assert 0 < await_rest(aged) <= 4 * end
    assert read_in_bulk(aged, 0, end) <= 4


def test_large_writes_find_runs_after_idle_time(aged):
    disk = aged.connect()

    def writes_for_each():
        starts = random.Random(1).sample(range(0, BLOCKS, 8), BLOCKS // 8)
        before = base_count(aged, "num_write_ops") - aged.stats()["journal_records"]
        for block in starts:
            disk.write(block, content(block, 1, 8))
        after = base_count(aged, "num_write_ops") - aged.stats()["journal_records"]
        return (after - before) / len(starts)

    assert writes_for_each() > 4
    await_rest(aged)
    assert max(writes_for_each() for _ in range(3)) < 2


def test_small_reads_ask_for_nothing(aged):
    disk = aged.connect()
    disk.run(*(disk.read_command(block) for block in range(BLOCKS)))
    assert_writes_nothing(aged)


@pytest.mark.parametrize("params", [{"auto_compact": False}, {"read_only": True}], ids=str)
def test_it_can_be_turned_off(aged, params):
    reopened(aged, **params)
    assert read_in_bulk(aged) > 24
    assert_writes_nothing(aged)


def test_busy_clients_come_first(aged):
    read_in_bulk(aged)
    disk, end = aged.connect(), time.monotonic() + IDLE_SECONDS
    while time.monotonic() < end:
        disk.run(*(disk.read_command(block) for block in range(64)))
    stats = aged.stats()
    assert (stats["compacting"], stats["compacted_blocks"]) == (True, 0)
