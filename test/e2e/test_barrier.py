# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Writes through a barrier need no seal each, and no order of calls makes a flush untrue."""

import os
import re

import pytest

import planted
import stock
from bases import PROBE, Stack, assert_untroubled
from harness.config import BLOCK, MIB, call, malloc_bdev
from harness.jsonrpc import RpcError
from harness.network import export_to_network, private_network
from harness.nvme import NvmeError
from harness.process import wait_for
from harness.target import SMALL_POOLS
from harness.volume import Code
from iscsi import Lun
from lvols import (
    CLUSTER,
    lose_power,
    make_barrier,
    make_clone,
    make_lvol,
    make_snapshot,
    make_store,
    slow_volume,
    unsealed,
)
from model import Load, Model, content
from test_clients import assert_kept_out
from test_stacking import LAYERS
from upkeep import refused

GUEST = [make_store(), make_lvol("guest", thin=False), make_barrier("guest")]


@pytest.fixture
def disk(volume, target):
    """A connection to the barrier of a thick lvol."""
    volume.format()
    target.apply(*GUEST)
    with target.connect("guest") as disk:
        yield disk


def slow_for(volume):
    return volume.stats()["write_through_for"]


def write_unsealed(volume, disk, version=1):
    disk.write(0, content(0, version))
    assert unsealed(volume) > 0


def test_writes_need_no_seal_and_each_way_to_ask_for_one_works(volume, disk):
    assert disk.has_write_cache and slow_for(volume) == ""
    seals = volume.stats()["seals"]
    # Most of these cross from one cluster to the next.
    for block in range(0, 500, 10):
        disk.write(block, content(block, 1, 10))
    assert disk.read(0, 500) == content(0, 1, 500)
    assert (volume.stats()["seals"], unsealed(volume)) == (seals, 500)

    for commands in (
        [disk.flush_command()],
        [disk.write_command(1, content(1, 2), fua=True)],
        [disk.write_command(CLUSTER - 1, content(1, 2, 2), fua=True)],
        [disk.write_zeroes_command(1, 1, fua=True)],
        [disk.copy_command(1, 2, 1, fua=True)],
        [disk.read_command(0, fua=True)],
        [disk.unmap_command(1, 2 * CLUSTER), disk.flush_command()],
    ):
        write_unsealed(volume, disk)
        for command in commands:
            disk.run(command)
        assert unsealed(volume) == 0, commands
    for fua in False, True:
        disk.compare_and_write(0, content(0, 1), content(0, 1), fua)
        assert (unsealed(volume) == 0) == fua
    with pytest.raises(NvmeError):
        disk.set_write_cache(False)
    disk.reset()
    assert_untroubled(volume)


def test_an_lvol_without_a_barrier_is_sealed_at_each_write_and_slows_no_other(volume, target, disk):
    target.apply(make_snapshot("guest", "old"))
    disk.write(0, content(0, 1))
    with target.connect("store/old") as snapshot:
        assert snapshot.read(0) == bytes(BLOCK)
    assert unsealed(volume) > 0 and slow_for(volume) == ""
    target.unexport("store/old")
    target.apply(make_barrier("old"))
    with target.connect("old") as snapshot, pytest.raises(NvmeError):
        snapshot.write(0, content(0, 2))

    for name, making in ("new", make_lvol("new")), ("clone", make_clone("old", "clone")):
        target.apply(making)
        assert slow_for(volume) == "lvol"
        with target.connect(f"store/{name}") as bare:
            for version in 1, 2:
                write_unsealed(volume, disk)
                bare.write(0, content(0, version))
                assert unsealed(volume) == 0
            assert "NVMe-oF" in refused(Code.BASE_CLAIMED, target.apply, make_barrier(name))
        target.unexport(f"store/{name}")
        target.apply(make_barrier(name))
        assert slow_for(volume) == ""


def test_a_bare_write_is_sealed_while_the_same_thread_serves_a_barrier(folder, target):
    volume, set_delay = slow_volume(folder, target)
    target.apply(*GUEST, make_lvol("bare", thin=False))
    with target.connect("guest") as disk, target.connect("store/bare") as bare:
        set_delay(200_000)
        seals = volume.stats()["seals"]
        write = disk.submit(disk.write_command(0, content(0, 1)))
        bare.write(0, content(0, 2))
        assert volume.stats()["seals"] > seals
        set_delay(0)
        assert disk.wait(write) == 0


def test_nobody_can_write_beside_a_barrier(folder, volume, start):
    target = start(env=PROBE, flags=[f"-S{folder}"])
    volume.attach(target)
    volume.format()
    target.apply(*GUEST[:2])
    # vhost takes no claim.
    export = call("vhost_create_blk_controller", ctrlr="vm", dev_name="store/guest")
    target.apply(export)
    refused(Code.BASE_CLAIMED, target.apply, GUEST[2])
    target.call("vhost_delete_controller", ctrlr="vm")
    target.apply(GUEST[2])
    for other in export, call("bdev_passthru_create", name="top", base_bdev_name="store/guest"):
        with pytest.raises(RpcError):
            target.apply(other)
    refused(Code.BASE_CLAIMED, target.apply, make_barrier("second", "store/guest"))

    # A local client, with more iovecs than most.
    memory = folder / "memory"
    memory.write_bytes(content(0, 1, 8))
    write = {"write": True, "offset": 0, "memory": str(memory), "pieces": [0, BLOCK, 8]}
    with pytest.raises(RpcError):
        target.call("probe_io", name="store/guest", **write)
    target.call("probe_io", name="guest", **write)
    assert unsealed(volume) == 8


def test_deleting_a_barrier_seals_and_brings_back_the_safe_default(volume, target, disk):
    write_unsealed(volume, disk)
    assert target.call("bdev_pac_barrier_delete", name="guest") is True
    assert (unsealed(volume), slow_for(volume)) == (0, "lvol")
    with target.connect("store/guest") as bare:
        assert bare.read(0) == content(0, 1)
        bare.write(0, content(0, 2))
    assert unsealed(volume) == 0


def test_each_management_call_is_sealed_when_it_returns(volume, target, disk):
    for each in (
        make_snapshot("guest", "old"),
        make_clone("old", "clone"),
        call("bdev_lvol_resize", name="store/guest", size_in_mib=8),
        call("bdev_lvol_rename", old_name="store/clone", new_name="other"),
        call("bdev_lvol_inflate", name="store/other"),
        call("bdev_lvol_set_read_only", name="store/other"),
        call("bdev_lvol_delete", name="store/other"),
        call("bdev_lvol_delete", name="store/old"),
        call("bdev_lvol_rename_lvstore", old_name="store", new_name="renamed"),
    ):
        write_unsealed(volume, disk)
        target.apply(each)
        assert unsealed(volume) == 0, each
    disk.await_resize()
    assert disk.blocks * BLOCK == 8 * MIB
    disk.write(disk.blocks - 1, content(0, 1))


def test_what_drops_fua_above_a_barrier_gets_a_seal_for_each_write(volume, target, disk):
    write_unsealed(volume, disk)
    target.unexport("guest")
    target.call("bdev_passthru_create", name="top", base_bdev_name="guest")
    with target.connect("top") as top:
        assert top.read(0) == content(0, 1)
        assert unsealed(volume) == 0
        top.write(0, content(0, 2))
    assert (unsealed(volume), slow_for(volume)) == (0, "passthru")
    target.unexport("top")
    target.call("bdev_passthru_delete", name="top")

    with Lun(target, "guest") as lun:
        lun.write(3, content(3, 1), fua=True)
        assert (unsealed(volume), slow_for(volume)) == (0, "iscsi")


CONCAT = {"raid_level": "concat", "strip_size_kb": 16, "base_bdevs": ["pacp0", "pacp1"]}
STACKS = {
    **{name: LAYERS[name] for name in ("passthru", "delay", "split")},
    "error": ([call("bdev_error_create", base_name="pac")], "EE_pac"),
    "gpt": ([call("bdev_pac_examine", name="pac", module="gpt")], "pacp1"),
    "concat": ([*LAYERS["split"][0], call("bdev_raid_create", name="top", **CONCAT)], "top"),
}


@pytest.mark.parametrize("layer", STACKS)
def test_other_stacks(volume, target, layer):
    calls, top = STACKS[layer]
    volume.format()
    if layer == "gpt":
        with target.connect("pac") as disk:
            disk.write(0, b"".join(planted.gpt(disk.blocks).values()))
        target.unexport("pac")
    target.apply(*calls, make_barrier("barrier", top))
    model = Model(256)
    with target.connect("barrier") as disk:
        Load(model, disk, seed=1).run(100)
        model.verify(disk)
        write_unsealed(volume, disk)
        disk.flush()
    assert unsealed(volume) == 0


def test_a_flush_reaches_each_volume_of_a_raid(folder, target):
    volumes = [Stack(folder, name) for name in "ab"]
    for volume in volumes:
        volume.attach(target)
        volume.format()
    shape = {"raid_level": "raid0", "strip_size_kb": 16, "base_bdevs": ["a", "b"]}
    target.apply(call("bdev_raid_create", name="raid", **shape), make_store("raid"), *GUEST[1:])
    with target.connect("guest") as disk:
        disk.write(0, content(0, 1, 32))
        assert [unsealed(volume) for volume in volumes] == [16, 16]
        disk.flush()
        assert [unsealed(volume) for volume in volumes] == [0, 0]
        disk.write(0, content(0, 2, 32))
        volumes[0].close()
        assert unsealed(volumes[1]) == 0
        with pytest.raises(NvmeError):
            disk.flush()


def test_a_volume_on_a_barrier(folder, volume, target):
    volume.format()
    target.apply(make_store(), make_lvol("guest", 32, thin=False), make_barrier("guest"))
    upper = Stack(folder, "upper", base_bdev_name="guest")
    upper.below = []
    upper.attach(target)
    upper.format()
    with upper.connect() as disk:
        write_unsealed(volume, disk)
        disk.flush()
    assert (unsealed(volume), slow_for(volume)) == (0, "")


def test_a_clone_of_a_bdev_outside_the_store(folder, volume, target):
    golden = Stack(folder, "golden")
    golden.attach(target)
    golden.format(size_mib=4)
    golden.connect().write(0, content(0, 1, 2 * CLUSTER), fua=True)
    golden.disconnect()
    target.unexport("golden")
    volume.format()
    clone = call("bdev_lvol_clone_bdev", bdev="golden", lvs_name="store", clone_name="guest")
    target.apply(make_store(), clone, make_barrier("guest"))
    with target.connect("guest") as disk:
        write_unsealed(volume, disk, 2)
        disk.flush()
        assert disk.read(0, 2 * CLUSTER) == content(0, 2) + content(1, 1, 2 * CLUSTER - 1)
    assert unsealed(volume) == 0


@pytest.mark.parametrize(
    "removal",
    [
        call("bdev_lvol_delete", name="store/guest"),
        call("bdev_lvol_delete_lvstore", lvs_name="store"),
        call("bdev_pac_delete", name="pac"),
        call("bdev_aio_delete", name="pac_base"),
    ],
    ids=lambda removal: removal["method"],
)
def test_a_barrier_goes_with_what_is_beneath_it(target, disk, removal):
    Load(Model(256), disk, seed=1, may_fail=True).start(100)
    target.apply(removal)
    wait_for(lambda: "guest" not in [each["name"] for each in target.call("bdev_get_bdevs")], "it")
    with pytest.raises(NvmeError):
        disk.flush()


def test_remote_clients_of_a_barrier_are_kept_out_after_a_power_loss(folder, start):
    if os.geteuid() != 0:
        pytest.skip("a private network needs root")
    volume = Stack(folder)

    def restart():
        volume.attach(start())
        volume.open()
        volume.target.apply(call("bdev_pac_examine", name="pac"), GUEST[2])

    def connect_remotely():
        export_to_network(volume.target, "guest")
        return volume.target.connect("guest")

    with private_network():
        volume.attach(start())
        volume.format()
        volume.target.apply(*GUEST)
        with volume.target.connect("guest") as disk:
            write_unsealed(volume, disk)
            assert lose_power(volume) > 0
        restart()
        assert volume.stats()["kept_out"] == "none"

        with connect_remotely() as disk:
            # Until the anchor knows of a remote client, each of its writes is sealed.
            disk.write(0, content(0, 2))
            disk.write(0, content(0, 3), fua=True)
            write_unsealed(volume, disk, 4)
            assert lose_power(volume) > 0
        restart()
        with volume.target.connect("guest") as local:
            assert local.read(0) == content(0, 3)
        with connect_remotely() as disk:
            assert_kept_out(disk)
            volume.call("retry", clients_restarted=True)
            assert disk.read(0) == content(0, 3)
            disk.flush()


def test_refusals(folder, volume, target, disk):
    def create(code, **params):
        return refused(code, target.call, "bdev_pac_barrier_create", **params)

    others = [Stack(folder, name) for name in ("a", "b", "asleep")]
    for other in others:
        other.attach(target)
        other.format()
    others[2].call("offline")
    target.apply(
        make_lvol("free"),
        malloc_bdev("plain", MIB),
        call("bdev_passthru_create", name="over", base_bdev_name="plain"),
        call("bdev_raid_create", name="mirror", raid_level="raid1", base_bdevs=["a", "b"]),
    )
    assert "'plain' is not a volume" in create(Code.UNSUPPORTED, name="x", base_bdev_name="over")
    assert "raid bdev 'mirror'" in create(Code.UNSUPPORTED, name="x", base_bdev_name="mirror")
    assert "'guest'" in create(Code.UNSUPPORTED, name="x", base_bdev_name="guest")
    assert "no bdev 'nothing'" in create(Code.NO_DEVICE, name="x", base_bdev_name="nothing")
    assert "lvol" in create(Code.BASE_CLAIMED, name="x", base_bdev_name="pac")
    create(Code.NAME_TAKEN, name="guest", base_bdev_name="store/guest")
    for name in "guest", "plain", "pac", "asleep", "store/free":
        create(Code.CONFLICT, name=name, base_bdev_name="store/free")
    for name in "", 7, "x" * 1000:
        create(Code.INVALID, name=name, base_bdev_name="store/free")
    create(Code.INVALID, name="x")
    create(Code.INVALID)
    for name in "nothing", "pac", "store/guest":
        refused(Code.NO_DEVICE, target.call, "bdev_pac_barrier_delete", name=name)

    assert target.call("bdev_pac_barrier_create", name="x", base_bdev_name="store/free") == "x"
    write_unsealed(volume, disk)


def test_bdevio_on_a_barrier_that_a_config_brings_back(folder, volume, target):
    """A stock program runs a config's entries in order, and stops at the first that fails."""
    volume.format()
    target.apply(make_store(cluster=MIB), make_lvol("guest", 16), make_barrier("guest"))
    saved = target.call("framework_get_config", name="bdev")
    target.terminate()
    calls = [each for each in saved if "params" in each and "_set_" not in each["method"]]
    log = stock.run("bdevio", folder, [*SMALL_POOLS, volume.prerequisites()[0], *calls], reactors=3)

    assert re.findall(r"Suite: bdevio tests on: (\S+)", log) == ["guest"]
    total, ran, passed = map(int, re.search(r"^ +tests +(\d+) +(\d+) +(\d+)", log, re.M).groups())
    assert total == ran == passed >= 20
