# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Leaves are fetched ahead of sequential reads, and of no others."""

import random

import pytest

from harness.config import MIB
from model import content
from pages import LEAF_ENTRIES, write_each_leaf
from variants import lodger

LEAVES = 64
STEP = 32
STARTS = range(0, LEAVES * LEAF_ENTRIES, STEP)


@pytest.fixture(params=["balanced", "dmt"])
def cold(shared_target, request):
    with lodger(shared_target, 64 * MIB) as volume:
        volume.format(tree=request.param, size_mib=24)
        write_each_leaf(volume.connect(), range(LEAVES))
        volume.close()
        volume.open()
        yield volume


def read_in_order(volume, starts):
    disk = volume.connect()
    for start in starts:
        first = content(start, int(start % LEAF_ENTRIES == 0))
        assert disk.read(start, STEP) == first + content(start + 1, 0, STEP - 1)
    return volume.stats()


def test_cold_sequential_read_is_fetched_ahead_and_a_warm_one_is_not(cold):
    before = cold.stats()
    first = read_in_order(cold, STARTS)
    assert first["prefetches"] >= LEAVES - 8
    assert first["cache_misses"] - before["cache_misses"] == LEAVES, "no leaf is read twice"
    assert read_in_order(cold, STARTS)["prefetches"] == first["prefetches"]


def test_random_read_fetches_only_what_it_needs(cold):
    before = cold.stats()
    # No two are adjacent, and each ends where another leaf begins.
    starts = random.Random(1).sample(STARTS[2::3], LEAVES // 2)
    after = read_in_order(cold, starts)
    assert after["prefetches"] == 0
    assert after["cache_misses"] - before["cache_misses"] == len(starts)
