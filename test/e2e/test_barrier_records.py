# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""lvol's records of its clusters stay sound through resizes, and when several threads write."""

import time
from functools import partial

import pytest

import image
from harness.config import BLOCK, MIB, call
from harness.jsonrpc import RpcError
from lvols import (
    CLUSTER,
    Wreck,
    at_each_seal,
    lvol_names,
    make_barrier,
    make_lvol,
    make_snapshot,
    make_store,
    reload_store,
    slow_volume,
)
from model import content

# One page of metadata lists 512 clusters, which make this many MiB.
PAGE_MIB = 512 * CLUSTER * BLOCK // MIB


def resize(mib):
    return call("bdev_lvol_resize", name="store/guest", size_in_mib=mib)


def write(target, block):
    with target.connect("store/guest") as disk:
        disk.write(block, content(block, 1))
    target.unexport("store/guest")


def test_a_power_loss_while_an_lvol_shrinks(folder, target, start):
    volume, set_delay = slow_volume(folder, target, size_mib=PAGE_MIB + 16)
    wreck = Wreck(volume, start)
    target.apply(make_store(), make_lvol("guest", PAGE_MIB + 1, thin=False))
    for block in 0, PAGE_MIB * MIB // BLOCK:
        write(target, block)
    set_delay(10_000)
    for _ in at_each_seal(volume, wreck, partial(target.apply, resize(1))):
        assert wreck.read("guest", 1) == content(0, 1)


@pytest.mark.parametrize("mib", [2, PAGE_MIB + 1])
def test_an_lvol_outgrows_a_snapshot_that_is_then_deleted(volume, target, mib):
    """The lvol takes over the snapshot's page, which lists too few clusters."""
    volume.format()
    target.apply(make_store(), make_lvol("guest", 1))
    write(target, 0)
    target.apply(make_snapshot("guest", "old"), resize(mib))
    last = mib * MIB // BLOCK - 1
    if mib > PAGE_MIB:
        write(target, last)
    target.call("bdev_lvol_delete", name="store/old")
    reload_store(volume)
    with target.connect("store/guest") as disk:
        assert disk.blocks == last + 1 and disk.read(0) == content(0, 1)
        assert disk.read(last) == (content(last, 1) if mib > PAGE_MIB else bytes(BLOCK))


@pytest.mark.parametrize(
    "remedy",
    [resize(2), call("bdev_lvol_decouple_parent", name="store/guest")],
    ids=["grow", "copy"],
)
def test_a_snapshot_that_is_larger_than_its_lvol_is_not_deleted(volume, target, remedy):
    """The lvol would take over a page that lists freed clusters, and read another lvol's data."""
    volume.format()
    target.apply(make_store(), make_lvol("guest", 2, thin=False), make_snapshot("guest", "old"))
    target.apply(resize(1))
    with pytest.raises(RpcError, match="bdev_lvol_resize"):
        target.call("bdev_lvol_delete", name="store/old")
    target.apply(remedy, call("bdev_lvol_delete", name="store/old"))


def test_damage_to_an_unused_page_does_not_keep_a_clean_store_from_loading(volume, target):
    volume.format()
    target.apply(make_store(), make_lvol("guest"))
    volume.close()
    volume.open()
    with volume.connect() as disk:
        at, _ = image.write_and_locate(volume, disk, 100, content(100, 1))
    target.unexport("pac")
    image.patch(volume.image, {at: image.EMPTY})
    target.call("bdev_pac_examine", name="pac")
    assert lvol_names(target) == {"guest"} and "loaded unchecked" in target.log()


@pytest.mark.parametrize("reloaded", [False, True], ids=["new page", "just loaded"])
def test_three_threads_take_clusters_at_once(folder, start, reloaded):
    """The gaps aim the third write between lvol's making of the second's record and its use."""
    pools = call("iobuf_set_options", small_pool_count=4096, large_pool_count=1024)
    target = start(reactors=3, calls=[pools])
    volume, set_delay = slow_volume(folder, target)
    target.apply(make_store(), make_lvol("guest"))
    if reloaded:
        write(target, 3 * CLUSTER)
        reload_store(volume)
    target.apply(make_barrier("guest"))
    blocks = range(0, 3 * CLUSTER, CLUSTER)
    with target.connect("guest", queues=3) as disk:
        set_delay(40_000)
        writes = []
        for at, gap in zip(blocks, [0, 0.02, 0.07], strict=True):
            time.sleep(gap)
            writes.append(disk.submit(disk.write_command(at, content(at, 1))))
        assert [disk.wait(each) for each in writes] == [0, 0, 0]
        set_delay(0)
        disk.flush()
    target.unexport("guest")
    reload_store(volume)
    with target.connect("store/guest") as disk:
        assert [at for at in blocks if disk.read(at) != content(at, 1)] == []
