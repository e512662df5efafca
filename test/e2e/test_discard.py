# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""discard_passdown: a thin base gets its space back, but never while a seal still needs it."""

import random

import pytest

import bases
from bases import Stack, assert_untroubled
from harness.config import BLOCK, MIB
from harness.iostat import iostat
from harness.process import wait_for
from harness.volume import Code
from model import ZEROES, Load, Model, content
from recovery import kill_under, recover
from refusal import assert_refused

BLOCKS = 16 * MIB // BLOCK
KEPT = 100


def file_bytes(volume):
    return volume.image.stat().st_blocks * 512


def lvol_bytes(volume):
    (store,) = volume.target.call("bdev_lvol_get_lvstores")
    return (store["total_data_clusters"] - store["free_clusters"]) * store["cluster_size"]


THIN = {
    "file": (lambda volume: bases.aio(volume, 512, fallocate=True), file_bytes),
    "lvol": (bases.lvol, lvol_bytes),
}


def unmaps(volume):
    stats = iostat(volume.target, volume.params["base_bdev_name"])
    return stats["num_unmap_ops"]


def fill(volume, target):
    volume.attach(target)
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1, BLOCKS))
    disk.flush()
    return disk


def assert_only_the_start_is_left(disk):
    assert disk.read(0, BLOCKS) == content(0, 1, KEPT) + content(KEPT, ZEROES, BLOCKS - KEPT)


@pytest.mark.parametrize("thin", THIN)
def test_thin_base_shrinks_after_the_seal(folder, target, thin):
    kind, used = THIN[thin]
    volume = Stack(folder, discard_passdown=True, assume_durable=True)
    kind(volume)
    disk = fill(volume, target)
    full = used(volume)

    disk.unmap(KEPT, BLOCKS - KEPT)
    assert_only_the_start_is_left(disk)
    assert unmaps(volume) == 0
    disk.flush()
    wait_for(lambda: used(volume) < full - 12 * MIB, "the base to shrink")

    assert_only_the_start_is_left(disk)
    volume.close()
    volume.open()
    assert_only_the_start_is_left(volume.connect())
    assert_untroubled(volume)


def test_nothing_is_passed_down_by_default(folder, target):
    volume = Stack(folder)
    bases.aio(volume, fallocate=True)
    disk = fill(volume, target)
    full = file_bytes(volume)
    disk.unmap(KEPT, BLOCKS - KEPT)
    volume.seal()
    assert_only_the_start_is_left(disk)
    volume.close()
    assert (unmaps(volume), file_bytes(volume) >= full) == (0, True)


def test_base_without_unmap(volume):
    assert_refused(volume, Code.UNSUPPORTED, "no unmap", format=True, discard_passdown=True)


def test_sigkill_while_pblocks_are_unmapped_and_reused(folder, start):
    volume = Stack(folder, discard_passdown=True)
    bases.aio(volume, fallocate=True)
    volume.attach(start(reactors=2))
    volume.format(size_mib=4)
    model, rng = Model(1024), random.Random(1)
    for _ in range(2):
        load = Load(model, volume.connect(queues=2), rng.random(), depth=32, zero=10, flush=5)
        load.start(500)
        load.start_until(lambda: unmaps(volume) > 0, "an unmap of the base")
        assert_untroubled(volume)
        load.start(rng.randrange(50, 200))
        kill_under(load, volume)
        recover(volume, start(reactors=2), model)
