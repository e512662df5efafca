# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""lvol's records of its clusters stay sound through resizes, and when several threads write."""

import time
from functools import partial

import pytest

import image
from harness.config import BLOCK, MIB, call, malloc_bdev
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.process import wait_for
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
from test_faults import faulty, files_limited_to, inject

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


def assert_halted_until_reloaded(volume, target, fail_a_write):
    with target.connect("store/guest") as disk, target.connect("store/other") as other:
        fail_a_write(partial(disk.write, CLUSTER, content(CLUSTER, 1)))
        for each in disk, other:
            with pytest.raises(NvmeError):
                each.write(CLUSTER, content(CLUSTER, 2))
            # This cluster is unallocated, so only the lvol itself can refuse.
            with pytest.raises(NvmeError):
                each.unmap(3 * CLUSTER, 1)
    assert "is halted" in target.log()
    for name in "guest", "other":
        target.unexport(f"store/{name}")
    reload_store(volume)
    write(target, CLUSTER)
    with target.connect("store/other") as other:
        other.write(1, content(1, 1))
        assert other.read(0, 2) == bytes(BLOCK) + content(1, 1)


@pytest.mark.parametrize("state", ["new page", "old page", "just loaded"])
def test_a_store_halts_if_a_cluster_cannot_be_recorded(volume, target, state):
    """lvol would go on using the cluster, and give it to the other lvol too."""

    def without_anchor(action):
        with files_limited_to(target, 0), pytest.raises(NvmeError):
            action()
        wait_for(lambda: volume.stats()["anchor_healthy"], "the anchor to return")

    target.apply(malloc_bdev("memory", 64 * MIB))
    volume.params.update(base_bdev_name="memory", anchor_timeout_ms=3000)
    volume.format()
    target.apply(make_store(), make_lvol("guest"), make_lvol("other"))
    if state == "old page":
        write(target, 0)
    if state == "just loaded":
        reload_store(volume)
    assert_halted_until_reloaded(volume, target, without_anchor)


def test_a_store_halts_if_it_cannot_be_marked_as_in_use(volume, target):
    def without_reads(action):
        inject(target, "EE_pac", "read", num=1)
        with pytest.raises(NvmeError):
            action()

    volume.format()
    target.apply(make_store(), make_lvol("guest"), make_lvol("other"))
    volume.close()
    volume.open()
    target.call("bdev_pac_examine", name=faulty(target, "pac"))
    assert_halted_until_reloaded(volume, target, without_reads)


def test_the_target_stops_with_a_halted_store(volume, target, start):
    """The failed resize leaves lvol with changes that it tries to save at the end."""
    volume.format()
    target.apply(make_store(faulty(target, "pac")), make_lvol("guest", thin=False))
    write(target, 0)
    inject(target, "EE_pac", "write", num=1)
    with pytest.raises(RpcError):
        target.apply(resize(1))
    assert "is halted" in target.log()
    target.terminate()
    volume.attach(start())
    volume.open()
    volume.target.call("bdev_pac_examine", name="pac")
    with volume.target.connect("store/guest") as disk:
        assert disk.blocks == 4 * MIB // BLOCK and disk.read(0) == content(0, 1)


def test_a_store_on_a_barrier(folder, target):
    """lvol writes the records of these discards from one buffer, and does not wait for each."""
    volume, set_delay = slow_volume(folder, target)
    starts = range(0, 100 * 512 * CLUSTER, 512 * CLUSTER)
    target.apply(call("bdev_split_create", base_bdev="pac", split_count=1))
    target.apply(make_barrier("part", "pacp0"), make_store("part"))
    target.apply(make_lvol("guest", starts.stop * BLOCK // MIB))
    with target.connect("store/guest") as disk:
        for at in starts:
            disk.write(at + CLUSTER - 1, content(at, 1, 2))
        set_delay(20_000)
        disk.run(*(disk.unmap_command(at, CLUSTER) for at in starts))
        set_delay(0)
    target.unexport("store/guest")
    reload_store(volume)
    with target.connect("store/guest") as disk:
        for at in starts:
            assert disk.read(at + CLUSTER - 1, 2) == bytes(BLOCK) + content(at + 1, 1), at


def test_a_flush_does_not_wait_for_a_whole_shallow_copy(folder, target):
    _, set_delay = slow_volume(folder, target)
    target.apply(make_store(), make_lvol("guest", thin=False), make_barrier("guest"))
    target.apply(make_lvol("from", 8, thin=False), make_lvol("to", 8, thin=False))
    target.apply(make_snapshot("from", "old"))
    with target.connect("guest") as disk:
        set_delay(50_000)
        copy = target.call(
            "bdev_lvol_start_shallow_copy", src_lvol_name="store/old", dst_bdev_name="store/to"
        )
        check = partial(target.call, "bdev_lvol_check_shallow_copy", **copy)
        wait_for(lambda: check()["copied_clusters"], "the copy to begin")
        disk.write(0, content(0, 1))
        disk.flush()
        assert check()["state"] == "in progress"
        set_delay(0)
        wait_for(lambda: check()["state"] == "complete", "the copy to end")


def test_larger_pages_of_metadata_are_refused_only_on_a_volume(volume, target):
    def create(bdev, size):
        names = {"bdev_name": bdev, "lvs_name": bdev}
        target.call("bdev_lvol_create_lvstore", **names, cluster_sz=MIB, md_page_size=size)

    volume.format()
    with pytest.raises(RpcError, match="md_page_size"):
        create("pac", 8192)
    create("pac", 4096)
    target.apply(malloc_bdev("memory", 16 * MIB))
    create("memory", 8192)


def test_a_cluster_size_that_lvol_cannot_load_is_refused(volume, target):
    volume.format()
    with pytest.raises(RpcError, match="power of two"):
        target.apply(make_store(cluster=48 * BLOCK))
    with pytest.raises(RpcError, match=r"Invalid|decode"):
        target.call("bdev_lvol_create_lvstore")
    target.call("bdev_lvol_create_lvstore", bdev_name="pac", lvs_name="store")
