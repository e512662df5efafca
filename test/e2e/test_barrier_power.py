# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""After a power loss at any point, an lvol store on a volume loads with every flushed write."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from bases import Stack
from harness.config import BLOCK, MIB, call
from harness.process import wait_for
from lvols import (
    CLUSTER,
    Wreck,
    at_each_seal,
    lvol_names,
    make_barrier,
    make_clone,
    make_lvol,
    make_snapshot,
    make_store,
    reload_store,
    slow_volume,
)
from model import Load, Model, content

BLOCKS = 256
POINTS = 12


def test_under_load_with_snapshots_and_clones(folder, start):
    """Thin lvols allocate, and clones copy, while the store makes snapshots between the losses."""
    chance, target = random.Random(1), start(reactors=2)
    volume = Stack(folder)
    volume.attach(target)
    volume.format()
    wreck = Wreck(volume, start)
    target.apply(make_store(), make_lvol("image", 1), make_snapshot("image", "golden"))
    target.apply(make_clone("golden", "clone"), make_lvol("thin", 1), make_lvol("bare", 1))
    target.apply(make_barrier("clone"), make_barrier("thin"))
    tops = {"clone": "clone", "thin": "thin", "bare": "store/bare"}
    models = {name: Model(BLOCKS) for name in tops}
    disks = {name: target.connect(top, queues=2) for name, top in tops.items()}
    loads = {
        name: Load(models[name], disks[name], seed, read=5, flush=6, zero=0)
        for seed, name in enumerate(tops)
    }
    snapshots = {}

    for point in range(POINTS):
        if point % 3 == 2:
            name = chance.choice(["clone", "thin"])
            loads[name].run(0)
            snapshots[f"at{point}"] = disks[name].read(0, BLOCKS)
            target.apply(make_snapshot(name, f"at{point}"))
        # The bare lvol's writes seal everyone's, so they come first.
        loads["bare"].start(5)
        for name in chance.sample(["clone", "thin"], 2):
            loads[name].start(chance.randrange(1, 60))
        with wreck.now(keep=lambda records: chance.choice([0, chance.randint(0, records)])):
            for name, model in models.items():
                model.check(0, wreck.read(name, BLOCKS), model.sealed_floor)
            assert lvol_names(wreck.target) == {"image", "golden", *tops, *snapshots}
            for name, data in list(snapshots.items())[-1:]:
                assert wreck.read(name, BLOCKS) == data
    assert wreck.lost_records > 0
    for name, load in loads.items():
        load.run(0)
        models[name].verify(disks[name])
        disks[name].close()


def assert_free_clusters_are_blank(wreck):
    (store,) = wreck.target.call("bdev_lvol_get_lvstores")
    wreck.target.apply(make_lvol("free", store["free_clusters"], thin=False))
    assert not wreck.read("free", store["free_clusters"] * MIB // BLOCK).strip(b"\0")


def test_at_each_step_of_the_management_calls(folder, target, start):
    """The lvol fills most of its store, which lvol's own recovery would then count twice."""
    volume, set_delay = slow_volume(folder, target, size_mib=12)
    wreck = Wreck(volume, start)
    blocks = 7 * MIB // BLOCK
    data = bytearray(content(0, 1, blocks))
    target.apply(make_store(cluster=MIB), make_lvol("guest", 7), make_barrier("guest"))
    calls = [
        make_snapshot("guest", "first"),
        make_snapshot("guest", "second"),
        call("bdev_lvol_delete", name="store/second"),
        make_clone("first", "clone"),
        call("bdev_lvol_resize", name="store/guest", size_in_mib=8),
        call("bdev_lvol_delete", name="store/clone"),
        call("bdev_lvol_delete", name="store/first"),
    ]
    with target.connect("guest") as disk:
        disk.write(0, bytes(data))
        set_delay(10_000)
        for block, each in enumerate(calls):
            data[block * BLOCK : (block + 1) * BLOCK] = content(block, 2)
            disk.write(block, content(block, 2), fua=True)
            before, found = lvol_names(target), []
            for _ in at_each_seal(volume, wreck, partial(target.apply, each)):
                found.append(lvol_names(wreck.target))
                assert wreck.read("guest", blocks) == data, each
                assert_free_clusters_are_blank(wreck)
            after = lvol_names(target)
            assert found[-1] == after and all(names in (before, after) for names in found), each


def test_a_cluster_that_was_being_copied_shows_in_no_other_lvol(folder, target, start):
    """After a load, lvol copies the cluster before it marks the store as in use."""
    volume, set_delay = slow_volume(folder, target, size_mib=12)
    wreck = Wreck(volume, start)
    target.apply(make_store(cluster=MIB), make_lvol("guest", 1))
    with target.connect("store/guest") as disk:
        disk.write(0, content(0, 1, 2))
    target.unexport("store/guest")
    target.apply(make_snapshot("guest", "old"))
    reload_store(volume)
    target.apply(make_barrier("guest"))
    with target.connect("guest") as disk:
        set_delay(20_000)
        for _ in at_each_seal(volume, wreck, partial(disk.write, 0, content(0, 2), fua=True)):
            assert wreck.read("guest", 2)[BLOCK:] == content(1, 1)
            assert_free_clusters_are_blank(wreck)


@pytest.mark.parametrize("way", ["flush", "fua", "bare"])
def test_a_write_into_a_cluster_that_lvol_is_still_recording(folder, target, start, way):
    """The first cluster of an lvol takes two writes of metadata, one after the other."""
    volume, set_delay = slow_volume(folder, target)
    wreck = Wreck(volume, start)
    target.apply(make_store(), make_lvol("guest"))
    if way != "bare":
        target.apply(make_barrier("guest"))

    def has_cluster():
        (lvol,) = target.call("bdev_get_bdevs", name="store/guest")
        return lvol["driver_specific"]["lvol"]["num_allocated_clusters"]

    with target.connect("store/guest" if way == "bare" else "guest") as disk:
        set_delay(200_000)
        first = disk.submit(disk.write_command(0, content(0, 1)))
        wait_for(has_cluster, "the cluster")
        disk.write(1, content(1, 1), fua=way == "fua")
        if way != "fua":
            disk.flush()
        with wreck.now():
            assert wreck.read("guest", 2)[BLOCK:] == content(1, 1)
        set_delay(0)
        assert disk.wait(first) == 0


@pytest.mark.parametrize("top", ["guest", "store/guest"], ids=["barrier", "bare"])
def test_snapshots_come_and_go_while_the_guest_takes_new_clusters(folder, target, start, top):
    """lvol does not wait for a cluster that is being copied before it rearranges its metadata."""
    volume, set_delay = slow_volume(folder, target)
    wreck = Wreck(volume, start)
    target.apply(make_store(), make_lvol("guest", 8))
    if top == "guest":
        target.apply(make_barrier("guest"))
    blocks = 128 * CLUSTER
    data, clusters = bytearray(content(0, 1, blocks)), itertools.cycle(range(0, blocks, CLUSTER))
    with target.connect(top) as disk, ThreadPoolExecutor() as pool:
        disk.write(0, bytes(data))
        set_delay(2000)
        for version, each in enumerate(
            [
                *(make_snapshot("guest", name) for name in "abcd"),
                *(call("bdev_lvol_delete", name=f"store/{name}") for name in "dcba"),
            ],
            2,
        ):
            running = pool.submit(target.apply, each)
            while not running.done():
                writes = {at: content(at, version) for at in itertools.islice(clusters, 3)}
                disk.run(*(disk.write_command(at, block) for at, block in writes.items()))
                for at, block in writes.items():
                    data[at * BLOCK : (at + 1) * BLOCK] = block
            running.result()
        disk.flush()
        assert disk.read(0, blocks) == data
    with wreck.now():
        assert wreck.read("guest", blocks) == data


def test_a_snapshot_is_deleted_only_once_its_lvol_has_taken_its_cluster(folder, target, start):
    def free_clusters():
        return target.call("bdev_lvol_get_lvstores")[0]["free_clusters"]

    def writes():
        return target.call("bdev_get_iostat", name="store/guest")["bdevs"][0]["num_write_ops"]

    volume, set_delay = slow_volume(folder, target)
    wreck = Wreck(volume, start)
    target.apply(make_store(), make_lvol("guest"), make_barrier("guest"))
    with target.connect("guest") as disk:
        disk.write(0, content(0, 1, 2 * CLUSTER))
        target.apply(make_snapshot("guest", "old"))
        set_delay(500_000, of="read")
        free, written = free_clusters(), writes()
        write = disk.submit(disk.write_command(0, content(0, 2), fua=True))
        wait_for(lambda: free_clusters() < free or writes() > written, "the copy to begin")
        target.call("bdev_lvol_delete", name="store/old")
        assert writes() > written
        assert disk.wait(write) == 0
    with wreck.now():
        assert wreck.read("guest", 2 * CLUSTER) == content(0, 2) + content(1, 1, 2 * CLUSTER - 1)


@pytest.mark.parametrize("reloaded", [False, True])
def test_many_clusters_are_freed_at_once(folder, target, start, reloaded):
    """lvol writes the records of a thread's discards from one buffer, and does not wait for each.

    Each cluster here has a page of metadata to itself, but for the neighbour that must stay.
    """
    volume, set_delay = slow_volume(folder, target)
    wreck = Wreck(volume, start)
    starts = range(0, 100 * 512 * CLUSTER, 512 * CLUSTER)
    target.apply(make_store(), make_lvol("guest", starts.stop * BLOCK // MIB))
    with target.connect("store/guest") as disk:
        for at in starts:
            disk.write(at + CLUSTER - 1, content(at, 1, 2))
    target.unexport("store/guest")
    if reloaded:
        reload_store(volume)
    target.apply(make_barrier("guest"))
    with target.connect("guest") as disk:
        set_delay(20_000)
        disk.run(*(disk.unmap_command(at, CLUSTER) for at in starts))
        set_delay(0)
    with wreck.now(), wreck.target.connect("store/guest") as disk:
        for at in starts:
            assert disk.read(at + CLUSTER - 1, 2) == bytes(BLOCK) + content(at + 1, 1), at


def test_the_target_stops_while_an_lvol_is_paused(folder, target, start):
    volume, set_delay = slow_volume(folder, target)
    target.apply(make_store(), make_lvol("guest"), make_barrier("guest"))
    with target.connect("guest") as disk, ThreadPoolExecutor() as pool:
        disk.write(0, content(0, 1))
        set_delay(50_000)
        seals = volume.stats()["seals"]
        pool.submit(target.apply, make_snapshot("guest", "old"))
        wait_for(lambda: volume.stats()["seals"] > seals, "the snapshot to begin")
        disk.submit(disk.write_command(1, content(1, 1)))
        target.terminate()
    volume.attach(start())
    volume.open()
    volume.target.call("bdev_pac_examine", name="pac")
    with volume.target.connect("store/old") as disk:
        assert disk.read(0) == content(0, 1)


def test_erasing_the_free_clusters_spares_an_lvol_with_a_long_record(folder, target, start):
    """One page of metadata lists about 500 others. The blocks here have 512 bytes."""
    volume, _ = slow_volume(folder, target, block_size=512)
    wreck = Wreck(volume, start)
    step = 512 * CLUSTER * BLOCK
    blocks = {at // 512: content(at, 1, size=512) for at in range(0, 600 * step, step)}
    target.apply(make_store(), make_lvol("guest", 600 * step // MIB), make_barrier("guest"))
    with target.connect("guest") as disk:
        disk.run(*(disk.write_command(at, data) for at, data in blocks.items()))
        disk.flush()
    with wreck.now(), wreck.target.connect("store/guest") as disk:
        assert "unknown kind" not in wreck.target.log()
        assert disk.run(*map(disk.read_command, blocks)) == b"".join(blocks.values())
