# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_grow."""

import os

import pytest

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import BLOCK, GIB, MIB, TIB
from harness.volume import Code, Volume
from model import ZEROES, Load, Model, content
from refusal import assert_refused
from upkeep import format_and_fill, refused, reopened, resize_base

WRAP = 1 << 32


@pytest.mark.parametrize("tree", ["balanced", "dmt"])
def test_client_under_load_sees_a_resize_and_can_fill_it(folder, start, tree):
    volume = Volume(folder, 16 * MIB)
    volume.attach(start(reactors=2))
    volume.format(size_mib=4, tree=tree)
    disk = volume.connect(queues=2)
    model = Model(disk.blocks)
    load = Load(model, disk, seed=1, depth=32)
    load.start(200)

    resize_base(volume, 40 * MIB)
    assert volume.stats()["size_mib"] == 4, "a volume grows only when it is told to"
    assert volume.call("grow", size_mib=24) == {"size_mib": 24, "growths": 1}
    disk.await_resize()
    assert disk.blocks * BLOCK == 24 * MIB
    added = model.blocks, disk.blocks - model.blocks
    assert disk.read(*added) == content(0, ZEROES, added[1])
    data = content(added[0], 1, added[1])
    disk.write(added[0], data)
    load.start(200)
    volume.target.kill()
    load.abandon()

    volume.attach(start())
    volume.open(size_mib=24)
    disk = volume.connect()
    model.verify_recovery(disk, model.floor)
    assert disk.read(*added) == data
    assert volume.scrub()["bad_blocks"] == 0
    assert_untroubled(volume)


def test_without_a_size_it_takes_all_that_fits_once(volume):
    _, data = format_and_fill(volume, 8)
    old = volume.stats()["size_mib"]
    assert volume.call("grow") == {"size_mib": old, "growths": 0}
    resize_base(volume, 256 * MIB)
    grown = volume.call("grow")
    assert 0.85 * 256 < grown["size_mib"] < 256
    assert volume.call("grow") == volume.call("grow", size_mib=grown["size_mib"]) == grown
    refused(Code.BASE_TOO_SMALL, volume.call, "grow", size_mib=grown["size_mib"] + 1)
    assert reopened(volume).read(0, 8) == data

    volume.close()
    volume.detach()
    os.truncate(volume.image, 64 * MIB)
    volume.attach(volume.target)
    assert_refused(volume, Code.BASE_TOO_SMALL)


def test_both_of_two_bases_grow(folder, target):
    volume = Stack(folder)
    meta = bases.second_base(volume)
    volume.attach(target)
    _, data = format_and_fill(volume, 8)
    resize_base(volume, 20 * GIB)
    assert "meta" in refused(Code.BASE_TOO_SMALL, volume.call, "grow", size_mib=16 * 1024)
    resize_base(volume, GIB, volume.params["meta_bdev_name"], meta)
    volume.call("grow", size_mib=16 * 1024)
    disk = volume.connect()
    last = 16 * GIB // BLOCK - 1
    disk.write(last, content(last, 1))
    disk = reopened(volume)
    assert (disk.read(0, 8), disk.read(last)) == (data, content(last, 1))


def test_refusals_change_nothing(volume):
    format_and_fill(volume, 8, size_mib=16)
    before = image.snapshot(volume.image), volume.anchor.read_bytes()
    for code, word, size_mib in [
        (Code.INVALID, "shrink", 15),
        (Code.INVALID, "cannot be 0", 0),
        (Code.INVALID, "negative", -1),
        (Code.INVALID, "a number", "32M"),
        (Code.INVALID, "size_mib", 1 << 63),
        (Code.BASE_TOO_SMALL, "MiB", 64),
    ]:
        assert word in refused(code, volume.call, "grow", size_mib=size_mib)
    assert (image.snapshot(volume.image), volume.anchor.read_bytes()) == before
    reopened(volume, read_only=True)
    refused(Code.READ_ONLY, volume.call, "grow")
    assert volume.stats()["size_mib"] == 16


@pytest.mark.parametrize("block_size", [512, BLOCK])
def test_past_2_to_the_32_blocks(folder, target, block_size):
    """The base is a raid0 of two files, because ext4 keeps one below 16 TiB."""
    volume = Stack(folder, cache_mib=1)
    bases.raid(volume, "raid0")
    volume.attach(target)
    volume.format(size_mib=16, block_size=block_size)
    disk = volume.connect()
    size = WRAP * block_size + GIB
    disk.write(0, content(0, 1, 8, block_size))

    resize_base(volume, 10 * TIB)
    resize_base(volume, 10 * TIB, "member", folder / "member.img")
    volume.call("grow", size_mib=size // MIB)
    disk.await_resize()
    assert disk.blocks * block_size == size
    written = {at: content(at, 1, 8, block_size) for at in (0, WRAP - 4, WRAP + 8, disk.blocks - 8)}
    disk.run(*(disk.write_command(at, data) for at, data in written.items() if at))

    disk = reopened(volume)
    assert {at: disk.read(at, 8) for at in written} == written
    assert disk.read(8, 8) == bytes(8 * block_size), "an address lost its high bits"
    assert volume.scrub()["bad_blocks"] == 0
    assert_untroubled(volume)
