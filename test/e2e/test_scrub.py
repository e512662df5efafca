# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_scrub_start and bdev_pac_scrub_stop."""

import random
import time

import pytest

import image
from bases import assert_untroubled
from damage import failed_blocks
from harness.config import BLOCK, MIB, TIB
from harness.process import wait_for
from harness.volume import Code, Volume
from model import Load, Model, content
from pages import LEAF_ENTRIES, Tree
from upkeep import base_counts, format_and_fill, refused, reopened


def damage(volume, *addresses):
    blocks = image.snapshot(volume.image)
    image.patch(volume.image, {at: image.flipped(blocks[at], 200) for at in addresses})


def findings(progress):
    return progress["state"], progress["bad_blocks"], progress["bad_metadata"]


def test_lists_exactly_the_blocks_that_reads_fail_on(volume):
    disk, _ = format_and_fill(volume, 400)
    bad = [0, 95, 96, 97, 399]
    pblocks = [image.write_and_locate(volume, disk, at, content(at, 1))[0] for at in bad]
    assert findings(volume.scrub()) == ("finished", 0, 0)

    damage(volume, *pblocks)
    progress = volume.scrub()
    assert (findings(progress), progress["verified_blocks"]) == (("finished", 5, 0), 395)
    ranges = sorted((each["block"], each["count"]) for each in progress["bad_ranges"])
    assert ranges == [(0, 1), (95, 3), (399, 1)]
    assert volume.stats()["integrity_errors"] > 0
    assert failed_blocks(disk, {at: content(at, 1) for at in range(400)}) == set(bad)

    disk.run(*(disk.write_command(at, content(at, 2)) for at in bad))
    progress = volume.scrub()
    assert (findings(progress), progress["bad_ranges"]) == (("finished", 0, 0), [])


def test_counts_more_bad_ranges_than_it_can_list(volume):
    volume.format()
    disk, before = volume.connect(), image.snapshot(volume.image)
    disk.run(*(disk.write_command(at, content(at, 1)) for at in range(0, 200, 2)))
    after = image.snapshot(volume.image)
    damage(volume, *sorted(image.changed(before, after))[-100:])
    progress = volume.scrub()
    assert (progress["bad_blocks"], len(progress["bad_ranges"])) == (100, 64)


def test_skips_what_was_never_written_or_was_discarded(folder, target):
    volume = Volume(folder, TIB + TIB // 8, size_mib=TIB // MIB)
    volume.attach(target)
    disk, _ = format_and_fill(volume, 2048)
    disk.unmap(0, 2048)
    blocks = random.Random(1).sample(range(disk.blocks), 20)
    disk.run(*(disk.write_command(at, content(at, 1)) for at in blocks))
    volume.seal()
    before = base_counts(volume)["bytes_read"]
    progress = volume.scrub()
    assert (findings(progress), progress["verified_blocks"]) == (("finished", 0, 0), 20)
    assert base_counts(volume)["bytes_read"] - before < 2 * MIB


def test_obeys_its_rate_shows_progress_and_stops(volume):
    format_and_fill(volume, 4096)
    assert volume.call("scrub_stop")["state"] == "none"
    began, seen = time.monotonic(), []
    assert volume.call("scrub_start", rate_mib=4)["state"] == "running"

    def a_quarter_is_verified():
        seen.append(volume.stats()["scrub"])
        allowed = 4 * MIB * (time.monotonic() - began) + 2 * MIB
        assert seen[-1]["verified_blocks"] * BLOCK <= allowed
        return seen[-1]["verified_blocks"] >= 1024

    wait_for(a_quarter_is_verified, "progress")
    percents = [each["percent"] for each in seen if each["phase"] == "data"]
    assert percents == sorted(percents)
    assert len(set(percents)) > 1

    volume.call("scrub_start", rate_mib=1)
    stopped = volume.call("scrub_stop")
    assert stopped["state"] == "stopped"
    assert 1024 <= stopped["verified_blocks"] < 4096, "a second start must not begin again"
    assert volume.call("scrub_stop")["state"] == "stopped"

    volume.call("scrub_start", rate_mib=1)
    progress = volume.scrub(rate_mib=0)
    assert (progress["percent"], progress["verified_blocks"]) == (100, 4096)


TARGETS = {
    "first header": lambda tree: 0,
    "second header": lambda tree: 16,
    "leaf": lambda tree: tree.address((0, 1)),
    "root": lambda tree: tree.address(tree.top),
}


@pytest.mark.parametrize("what", TARGETS)
def test_finds_and_repairs_metadata_that_is_cached(volume, what):
    disk, data = format_and_fill(volume, 400)
    damage(volume, TARGETS[what](Tree(volume)))
    assert disk.read(0, 400) == data, "the cache must hide the damage from reads"
    assert_untroubled(volume)

    progress = volume.scrub()
    assert (findings(progress), progress["mended_metadata"]) == (("finished", 0, 1), 1)
    assert reopened(volume).read(0, 400) == data
    assert findings(volume.scrub()) == ("finished", 0, 0)


def test_page_that_is_not_cached_costs_its_blocks(volume):
    format_and_fill(volume, 400)
    reopened(volume)
    damage(volume, Tree(volume).address((0, 1)))
    progress = volume.scrub()
    assert (findings(progress), progress["mended_metadata"]) == (("finished", LEAF_ENTRIES, 0), 0)
    assert progress["bad_ranges"] == [{"block": LEAF_ENTRIES, "count": LEAF_ENTRIES}]
    assert progress["verified_blocks"] == 400 - LEAF_ENTRIES


def test_read_only_volume_is_checked_but_not_compacted(volume):
    format_and_fill(volume, 8)
    reopened(volume, read_only=True)
    refused(Code.READ_ONLY, volume.call, "scrub_start", compact=True)
    assert "rate_mib" in refused(Code.INVALID, volume.call, "scrub_start", rate_mib=-1)
    progress = volume.scrub()
    assert (findings(progress), progress["verified_blocks"]) == (("finished", 0, 0), 8)


def test_compact_makes_an_aged_volume_contiguous(folder, target):
    """The volume is full, so only its spare physical blocks are there to work with."""
    volume = Volume(folder, 32 * MIB, size_mib=16)
    volume.attach(target)
    disk, data = format_and_fill(volume, 4096)

    def base_reads():
        before = base_counts(volume)["num_read_ops"]
        assert disk.read(0, 4096) == data
        return base_counts(volume)["num_read_ops"] - before

    fresh = base_reads()
    blocks = random.Random(1).sample(range(4096), 3000)
    disk.run(*(disk.write_command(at, content(at, 1)) for at in blocks))
    volume.seal()
    assert base_reads() > 10 * fresh
    assert volume.scrub()["rewritten_blocks"] == 0

    assert findings(volume.scrub(compact=True)) == ("finished", 0, 0)
    assert base_reads() <= 2 * fresh
    assert volume.scrub(compact=True)["rewritten_blocks"] == 0
    assert reopened(volume).read(0, 4096) == data


def test_compacting_under_load_raises_no_false_alarm_and_loses_no_write(folder, start):
    volume = Volume(folder, 64 * MIB, cache_mib=1)
    volume.attach(start(reactors=2))
    volume.format(size_mib=4)
    disk = volume.connect(queues=2)
    model = Model(disk.blocks)
    load = Load(model, disk, seed=1, depth=32)
    for _ in range(5):
        load.start(200)
        volume.call("scrub_start", compact=True)
        load.start_until(lambda: volume.stats()["scrub"]["state"] != "running", "the scrub's end")
        assert findings(volume.stats()["scrub"]) == ("finished", 0, 0)
    load.run(0)
    assert_untroubled(volume)
    model.verify(reopened(volume))
