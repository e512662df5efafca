# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Other virtual bdevs on top of a volume, and many volumes side by side."""

from collections import Counter

import pytest

import image
from bases import Stack, assert_untroubled
from harness.config import BLOCK, KIB, MIB, call, malloc_bdev
from harness.jsonrpc import RpcError
from harness.process import wait_for
from harness.volume import Code
from iscsi import Lun
from model import Load, Model, content
from recovery import kill_under

LVOL = "store/thin"
MAKE_LVOL = [
    call("bdev_lvol_create_lvstore", bdev_name="pac", lvs_name="store", cluster_sz=64 * KIB),
    call(
        "bdev_lvol_create", lvs_name="store", lvol_name="thin", size_in_mib=8, thin_provision=True
    ),
]

XTS_KEY = {"name": "xts", "cipher": "AES_XTS", "key": "01" * 16, "key2": "02" * 16}
NO_DELAY = {f"{at}_{io}_latency": 0 for at in ("avg", "p99") for io in ("read", "write")}

# By the name of the module that claims the volume: what makes the layer, and the result's name.
LAYERS = {
    "passthru": ([call("bdev_passthru_create", name="top", base_bdev_name="pac")], "top"),
    "delay": ([call("bdev_delay_create", name="top", base_bdev_name="pac", **NO_DELAY)], "top"),
    "lvol": (MAKE_LVOL, LVOL),
    "split": ([call("bdev_split_create", base_bdev="pac", split_count=2)], "pacp1"),
    "crypto": (
        [
            call("accel_crypto_key_create", **XTS_KEY),
            call("bdev_crypto_create", name="top", base_bdev_name="pac", key_name="xts"),
        ],
        "top",
    ),
    "raid": (
        [
            malloc_bdev("member", 8 * MIB),
            call("bdev_raid_create", name="top", raid_level="raid0", strip_size_kb=8,
                 base_bdevs=["pac", "member"]),
        ],
        "top",
    ),
}  # fmt: skip


def connect_to_lvol(target):
    target.call("bdev_examine", name="pac")
    target.call("bdev_wait_for_examine")
    return target.connect(LVOL)


@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
def test_lvol_clients_flushed_write_cannot_be_taken_back(volume, start, write_mode):
    """An lvol drops the flush. Saved configs name a write_mode, which must make no difference."""
    volume.format(write_mode=write_mode)
    volume.target.apply(*MAKE_LVOL)
    with volume.target.connect(LVOL) as disk:
        disk.write(0, content(0, 1))
        volume.seal()
        old = image.snapshot(volume.image)
        disk.write(0, content(0, 2))
        disk.flush()
        volume.target.kill()
    new = image.snapshot(volume.image)
    image.restore(volume.image, old)
    volume.attach(start())
    with pytest.raises(RpcError) as refusal:
        volume.open()
    assert refusal.value.code == Code.ROLLBACK

    image.restore(volume.image, new)
    volume.open()
    with connect_to_lvol(volume.target) as disk:
        assert disk.read(0) == content(0, 2)


def test_lvol_store_survives_a_kill_under_load(volume, start):
    volume.format()
    volume.target.apply(*MAKE_LVOL)
    model = Model(1024)
    with volume.target.connect(LVOL) as disk:
        load = Load(model, disk, seed=1, zero=0)
        load.start(200)
        kill_under(load, volume)

    volume.attach(start())
    volume.open()
    # An lvol splits writes at its clusters, so one in flight may have survived in part.
    with connect_to_lvol(volume.target) as disk:
        model.verify(disk)
    assert_untroubled(volume)


@pytest.mark.parametrize("layer", LAYERS)
def test_fua_and_flush_hold_through_other_bdevs(volume, target, layer):
    calls, top = LAYERS[layer]
    volume.format()
    target.apply(*calls)
    model = Model(256)
    with target.connect(top) as disk:
        # What was never written through crypto, or was unmapped, does not read as zeroes.
        disk.write(0, bytes(model.blocks * BLOCK))
        Load(model, disk, seed=1, zero=0).run(100)
        model.verify(disk)
        for commands in (
            [disk.write_command(0, content(0, 1), fua=True)],
            [disk.write_zeroes_command(0, 1, fua=True)],
            [disk.copy_command(0, 1, 1, fua=True)],
            [disk.write_command(0, content(0, 2)), disk.flush_command()],
            [disk.unmap_command(0, 16), disk.flush_command()],
        ):
            for command in commands:
                disk.run(command)
            assert volume.stats()["unsealed_blocks"] == 0, commands
    assert volume.stats()["write_through_for"] == layer

    volume.close()
    left = {bdev["name"] for bdev in target.call("bdev_get_bdevs")}
    assert left - {"member"} == {volume.base}


def test_stack_seals_earlier_writes_and_ends_with_its_claim(volume, target):
    def write_directly(version):
        with volume.connect() as disk:
            disk.write(0, content(0, version))
        target.unexport(volume.name)
        assert volume.stats()["unsealed_blocks"] == 1

    volume.format()
    for version in (1, 2):
        write_directly(version)
        target.apply(*LAYERS["passthru"][0])
        with target.connect("top") as disk:
            assert disk.read(0) == content(0, version)
        assert volume.stats()["unsealed_blocks"] == 0
        target.unexport("top")
        target.call("bdev_passthru_delete", name="top")
        assert volume.stats()["write_through_for"] == ""


def test_fua_holds_over_iscsi(volume, target):
    volume.format()
    with Lun(target, volume.name) as lun:
        lun.write(3, content(3, 1), fua=True)
        assert volume.stats()["unsealed_blocks"] == 0
        assert volume.stats()["write_through_for"] == "iscsi"
        assert lun.read(3) == content(3, 1)


def test_volume_on_a_volume(folder, volume, target):
    volume.format()
    upper = Stack(folder, "upper", base_bdev_name=volume.name)
    upper.below = []
    upper.attach(target)
    upper.format()
    upper.connect().write(0, content(0, 1, 40), fua=True)
    assert volume.stats()["unsealed_blocks"] == 0
    upper.connect().write(40, content(40, 1, 40))
    assert volume.stats()["unsealed_blocks"] > 0

    # Closing from below takes the upper volume along, which can then no longer seal.
    volume.close()
    wait_for(lambda: target.call("bdev_pac_get_stats") == [], "both volumes to close")
    volume.open()
    upper.target.unexport(upper.name)
    upper.open()
    assert upper.connect().read(0, 80) == content(0, 1, 80)


def test_sixteen_volumes_share_two_update_cores(folder, start):
    """The reactors may sleep, because three that spin would crowd a machine with two CPUs."""
    pools = call("iobuf_set_options", small_pool_count=4096, large_pool_count=1024)
    target = start(reactors=3, calls=[pools], flags=["--interrupt-mode"])
    volumes = [Stack(folder, f"pac{index}") for index in range(16)]
    for volume in volumes:
        volume.attach(target)
        volume.format(size_mib=8)

    def update_threads():
        names = [thread["name"] for thread in target.call("thread_get_stats")["threads"]]
        return [name for name in names if name.startswith("pac_")]

    cores = Counter(stats["update_core"] for stats in target.call("bdev_pac_get_stats"))
    assert (cores, len(update_threads())) == ({1: 8, 2: 8}, 2)

    disks = [volume.connect() for volume in volumes]
    models = [Model(256) for _ in volumes]
    loads = [Load(*pair, seed) for seed, pair in enumerate(zip(models, disks, strict=True))]
    for _ in range(4):
        for load in loads:
            load.start(16)
    for volume, load, model, disk in zip(volumes, loads, models, disks, strict=True):
        load.run(0)
        model.verify(disk)
        assert_untroubled(volume)

    for volume in volumes:
        volume.disconnect()
        target.call("bdev_pac_delete", name=volume.name)
    wait_for(lambda: not update_threads(), "the update threads to end")
