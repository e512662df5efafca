# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""block_size=512: a write to part of a block must leave the rest of it alone."""

import random

import pytest

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import BLOCK, MIB
from harness.nvme import NvmeError
from model import ZEROES, Load, Model, content
from recovery import kill_under, recover

SECTOR = 512


def sectors(first, version, count=1):
    return content(first, version, count, SECTOR)


def test_every_part_of_a_block(volume):
    volume.format(block_size=SECTOR, size_mib=8)
    disk = volume.connect()
    assert (disk.block_size, disk.blocks * SECTOR) == (SECTOR, 8 * MIB)
    expected = bytearray(sectors(0, ZEROES, 32))
    extents = [(first, count) for first in range(8, 16) for count in range(1, 11)]
    for version, (first, count) in enumerate(extents, 1):
        if version % 5 == 0:
            data = sectors(first, ZEROES, count)
            (disk.unmap if version % 2 else disk.write_zeroes)(first, count)
        else:
            data = sectors(first, version, count)
            disk.write(first, data)
        expected[first * SECTOR : (first + count) * SECTOR] = data
        assert disk.read(first, count) == data
        assert disk.read(0, 32) == expected

    volume.close()
    volume.open()
    assert volume.connect().read(0, 32) == expected


@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
def test_overlapping_writes_from_two_reactors(folder, start, write_mode):
    """Six blocks take all the commands, so nearly every write meets another in its block."""
    volume = Stack(folder, write_mode=write_mode)
    volume.attach(start(reactors=2))
    volume.format(block_size=SECTOR, size_mib=1)
    model, disk = Model(48, SECTOR), volume.connect(queues=4)
    Load(model, disk, seed=write_mode, depth=32, zero=1).run(1000)
    model.verify(disk)

    for version in range(1, 6):
        disk.run(*(disk.write_command(at, sectors(at, version)) for at in range(48, 80)))
        assert disk.read(48, 32) == sectors(48, version, 32)
    assert_untroubled(volume)


@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
def test_sigkill_under_load(folder, start, write_mode):
    volume = Stack(folder, write_mode=write_mode)
    bases.aio(volume, SECTOR)
    volume.attach(start())
    volume.format(block_size=SECTOR, size_mib=1)
    rng = random.Random(write_mode)
    model = Model(512, SECTOR)
    for _ in range(3):
        load = Load(model, volume.connect(queues=2), rng.random(), depth=32, read=10, zero=1)
        load.start(rng.randrange(100, 600))
        kill_under(load, volume)
        recover(volume, start(), model)


def test_partial_write_does_not_bless_an_altered_block(volume):
    volume.format(block_size=SECTOR)
    disk = volume.connect()
    per_block = BLOCK // SECTOR
    pblock, _ = image.write_and_locate(volume, disk, 0, sectors(0, 1, per_block))
    image.patch(volume.image, {pblock: image.flipped(image.snapshot(volume.image)[pblock], 9)})
    with pytest.raises(NvmeError):
        disk.write(5, sectors(5, 2))
    with pytest.raises(NvmeError):
        disk.read(0)

    disk.write(0, sectors(0, 3, per_block))
    assert disk.read(0, per_block) == sectors(0, 3, per_block)
