# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_set_options takes effect while verified I/O runs on two reactors."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from damage import failed_blocks
from harness.config import MIB
from harness.process import wait_for
from model import Load, Model, content
from pages import LEAF_ENTRIES, read_leaf_often, write_each_leaf
from variants import lodger, settings

TARGET_OPTIONS = {"reactors": 2}
# The load stays within these, and a test's own I/O lies beyond them.
LOAD_LEAVES = 16
OTHER_LEAVES = range(64, 600)
CHANGES = {
    "cache_mib": [1, 8, 2],
    "queue_size": [64, 100_000, 1000],
    "high_watermark": [30, 100],
    "low_watermark": [0, 99, 10],
    "update_rate": [0, 1_000_000_000, 50],
    "seal_interval_ms": [1, 86_400_000],
    "splay_window": [False, True],
    "splay_probability": [1, 0, 0.125],
}


@pytest.fixture
def blank(shared_target):
    with lodger(shared_target, 512 * MIB, size_mib=256) as volume:
        yield volume


def reconfigure(volume, **options):
    assert volume.target.call("bdev_pac_set_options", name=volume.name, **options) is True
    assert options.items() <= settings(volume).items()


def wait_until(volume, counter, test):
    wait_for(lambda: test(volume.stats()[counter]), f"{counter} to show the change")


@contextmanager
def under_load(volume, write=60):
    """A load that never flushes. It gives a function that waits for more of it to complete."""
    model, disk = Model(LOAD_LEAVES * LEAF_ENTRIES), volume.connect(queues=2)
    groups = volume.target.call("nvmf_get_stats")["poll_groups"]
    assert all(group["current_io_qpairs"] > 0 for group in groups)
    load = Load(model, disk, seed=1, write=write, zero=write // 30, flush=0, fua=0)
    stop, progress = threading.Event(), threading.Event()

    def run():
        while not stop.is_set():
            load.start(20)
            progress.set()
        load.run(0)

    def let_it_run():
        for _ in range(2):
            progress.clear()
            wait_for(lambda: progress.is_set() or running.done(), "the load to go on")

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            let_it_run()
            yield let_it_run
        finally:
            stop.set()
            running.result()
    model.verify(disk)
    stats = volume.stats()
    assert (stats["state"], stats["integrity_errors"], stats["io_errors"]) == ("online", 0, 0)


@pytest.mark.parametrize("update_mode", ["async", "sync"])
def test_each_parameter_changes_alone_and_is_saved(blank, update_mode):
    blank.format(tree="dmt", update_mode=update_mode)
    expected = settings(blank)
    with under_load(blank) as let_it_run:
        for parameter, values in CHANGES.items():
            for value in values:
                reconfigure(blank, **{parameter: value})
                expected[parameter] = value
                assert settings(blank) == expected
                let_it_run()

    saved = blank.target.call("framework_get_config", name="bdev")
    (create,) = (call for call in saved if call["method"] == "bdev_pac_create")
    blank.close()
    blank.target.apply(create)
    assert settings(blank) == expected


def test_cache_shrinks_and_grows(blank):
    blank.format()
    disk = blank.connect()
    written = write_each_leaf(disk, OTHER_LEAVES)

    def misses_in_a_pass():
        before = blank.stats()["cache_misses"]
        assert not failed_blocks(disk, written)
        return blank.stats()["cache_misses"] - before

    with under_load(blank):
        reconfigure(blank, cache_mib=1)
        misses_in_a_pass()
        assert misses_in_a_pass() > len(OTHER_LEAVES) / 2
        reconfigure(blank, cache_mib=16)
        misses_in_a_pass()
        assert misses_in_a_pass() <= LOAD_LEAVES


def test_queue_shrinks_and_grows(blank):
    blank.format(update_rate=0)
    with under_load(blank) as let_it_run:
        wait_until(blank, "queue_depth", lambda depth: depth > 500)
        assert blank.stats()["throttles"] == 0
        reconfigure(blank, queue_size=64)
        for _ in range(5):
            assert blank.stats()["queue_depth"] <= 64
            let_it_run()
        wait_until(blank, "throttles", lambda count: count > 0)
        reconfigure(blank, queue_size=8192)
        wait_until(blank, "queue_depth", lambda depth: depth > 500)


def test_watermarks_move(blank):
    blank.format(update_rate=0, queue_size=5000, low_watermark=90)
    with under_load(blank):
        wait_until(blank, "queue_depth", lambda depth: depth > 500)
        reconfigure(blank, low_watermark=1)
        wait_until(blank, "queue_depth", lambda depth: depth < 100)
        assert blank.stats()["throttles"] == 0
        reconfigure(blank, high_watermark=2)
        wait_until(blank, "throttles", lambda count: count > 0)
        # Both at once: the low one alone would be above the high one.
        reconfigure(blank, low_watermark=90, high_watermark=100)
        wait_until(blank, "queue_depth", lambda depth: depth > 500)


def test_update_rate_starts_and_stops_the_drain(blank):
    blank.format(update_rate=0)
    disk = blank.connect()
    with under_load(blank, write=0) as let_it_run:
        for version in (1, 2):
            write_each_leaf(disk, OTHER_LEAVES[:100], version)
            let_it_run()
            assert blank.stats()["queue_depth"] == 100
            reconfigure(blank, update_rate=1_000_000)
            wait_until(blank, "queue_depth", lambda depth: depth == 0)
            reconfigure(blank, update_rate=0)


def test_seal_interval_starts_and_stops_the_timer(blank):
    blank.format()
    disk, block = blank.connect(), OTHER_LEAVES[0] * LEAF_ENTRIES
    with under_load(blank, write=0) as let_it_run:
        for version, never in enumerate((86_400_000, 0), 1):
            reconfigure(blank, seal_interval_ms=never)
            disk.write(block, content(block, version))
            let_it_run()
            assert blank.stats()["unsealed_blocks"] == 1
            reconfigure(blank, seal_interval_ms=1)
            wait_until(blank, "unsealed_blocks", lambda count: count == 0)


@pytest.mark.parametrize("off", [{"splay_window": False}, {"splay_probability": 0}], ids=str)
def test_splaying_starts_and_stops(blank, off):
    blank.format(tree="dmt", **off)
    disk = blank.connect()
    write_each_leaf(disk, OTHER_LEAVES[:64])
    blank.seal()
    with under_load(blank):
        read_leaf_often(disk, OTHER_LEAVES[10])
        assert blank.stats()["splays"] == 0
        reconfigure(blank, splay_window=True, splay_probability=1)
        read_leaf_often(disk, OTHER_LEAVES[10])
        reconfigure(blank, **off)
        splays = blank.stats()["splays"]
        assert splays > 0
        read_leaf_often(disk, OTHER_LEAVES[40])
        assert blank.stats()["splays"] == splays
