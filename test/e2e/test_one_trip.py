# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A write's data and record, and a cold read's data and leaf, are on the base at the same time.

Each test stalls one of the two for longer than it runs, and sees the other go ahead.
"""

import pytest

import bases
from bases import Stack, assert_untroubled
from harness.config import MIB, call, sparse_file
from harness.iostat import iostat
from harness.process import wait_for
from model import ZEROES, content
from pages import LEAF_ENTRIES, write_each_leaf

FOR_EVER_US = 3_600_000_000
LEAVES = 400


@pytest.fixture
def volume(folder, target):
    """It has two bases, and either can be stalled."""
    volume = Stack(folder)
    sparse_file(volume.image, 256 * MIB)
    bases.second_base(volume)
    latencies = {f"{kind}_{op}_latency": 0 for kind in ("avg", "p99") for op in ("read", "write")}
    for role in ("base", "meta"):
        below = volume.params[f"{role}_bdev_name"]
        volume.below.append(call("bdev_delay_create", name=role, base_bdev_name=below, **latencies))
        volume.params[f"{role}_bdev_name"] = role
    volume.attach(target)
    yield volume
    volume.disconnect()


def stall(volume, base, op):
    for kind in ("avg", "p99"):
        volume.target.call(
            "bdev_delay_update_latency",
            delay_bdev_name=base,
            latency_type=f"{kind}_{op}",
            latency_us=FOR_EVER_US,
        )


def test_stalled_data_is_journaled_then_withdrawn_and_holds_nothing_up(volume, start):
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1, 2))
    before = volume.stats()
    stall(volume, "base", "write")

    stalled = disk.submit(disk.write_command(0, content(0, 2)))
    wait_for(lambda: volume.stats()["withdrawn_writes"] == 1, "the write to be withdrawn")
    assert volume.stats()["journal_records"] == before["journal_records"] + 1
    disk.unmap(1, 1)
    expected = content(0, 1) + content(1, ZEROES)
    assert disk.read(0, 2) == expected
    assert stalled.status is None

    # The delay bdev has passed the data down, so the old record would verify.
    volume.target.kill()
    volume.attach(start())
    volume.open()
    assert volume.connect().read(0, 2) == expected
    assert_untroubled(volume)


def test_cold_read_fetches_its_data_without_waiting_for_its_leaf(volume):
    volume.format(cache_mib=1)
    disk = volume.connect()
    written = write_each_leaf(disk, range(LEAVES))
    volume.seal()
    for _ in range(2):
        before = volume.stats()["hinted_reads"]
        for block, data in written.items():
            assert disk.read(block) == data
    assert volume.stats()["hinted_reads"] - before == LEAVES

    reads = iostat(volume.target, volume.base)["num_read_ops"]
    stall(volume, "meta", "read")
    stalled = disk.submit(disk.read_command(0))
    wait_for(lambda: iostat(volume.target, volume.base)["num_read_ops"] > reads, "the data")
    with pytest.raises(TimeoutError):
        disk.poll(0.1)
    assert stalled.status is None, "data without its leaf is not verified"
    volume.target.kill()


def test_hints_follow_overwrites(volume):
    volume.format(cache_mib=1)
    disk = volume.connect()
    for version in (1, 2):
        written = write_each_leaf(disk, range(LEAVES), version)
        volume.seal()
        reads = iostat(volume.target, volume.base)["num_read_ops"]
        for block, data in written.items():
            assert disk.read(block) == data
        assert iostat(volume.target, volume.base)["num_read_ops"] - reads == LEAVES
    assert disk.read(LEAF_ENTRIES + 1) == content(LEAF_ENTRIES + 1, ZEROES)
    assert_untroubled(volume)
