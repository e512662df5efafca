# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""How many seals one command needs, and how much of a thin base rewriting takes."""

import os
import struct

import pytest

import bases
from bases import Stack, assert_untroubled
from etcd import paused
from harness.config import BLOCK, MIB, sparse_file
from harness.process import wait_for
from harness.volume import Volume
from model import ZEROES, content

GIB = 1024 * MIB
LEAF_BLOCKS = 96


def large_volume(folder, target, size, **params):
    volume = Volume(folder, size + size // 8, seal_interval_ms=0, **params)
    volume.attach(target)
    volume.format(size_mib=size // MIB)
    return volume


def write_each_leaf(volume, leaves):
    """A discard then has as many entries to write as if every block had data."""
    disk = volume.connect()
    data = content(0, 1)
    disk.run(*(disk.write_command(leaf * LEAF_BLOCKS, data) for leaf in range(leaves)))
    volume.seal()
    return disk


@pytest.mark.parametrize(
    "params",
    [{}, {"write_mode": "write_through"}, {"seal_mode": "root"}],
    ids=["default", "write_through", "root"],
)
def test_large_discard_needs_few_seals(folder, target, params):
    volume = large_volume(folder, target, 4 * GIB, **params)
    disk = write_each_leaf(volume, 4 * GIB // BLOCK // LEAF_BLOCKS)
    before = volume.stats()["seals"]
    disk.unmap(1, disk.blocks - 1)
    disk.flush()
    assert volume.stats()["seals"] - before == 1
    volume.close()
    volume.open()
    assert volume.connect().read(0, 200) == content(0, 1) + content(1, ZEROES, 199)


def test_writes_pass_discards_that_wait_for_the_anchor(folder, tpm, target):
    """The discards need a checkpoint, and are more than a channel works on at once."""
    volume = large_volume(folder, target, 8 * GIB, anchor=tpm.uri(), anchor_timeout_ms=600_000)
    disk = write_each_leaf(volume, 8 * GIB // BLOCK // LEAF_BLOCKS)
    others = [volume.connect() for _ in range(8)]
    step = 4 * MIB // BLOCK
    huge = 7 * GIB // BLOCK
    with paused(tpm.process):
        discards = [(disk, disk.submit(disk.unmap_command(step, huge)))]
        wait_for(lambda: volume.stats()["unsealed_blocks"] > 6 * GIB // BLOCK, "a checkpoint")
        for n in range(128):
            other = others[n % len(others)]
            discards.append((other, other.submit(other.unmap_command(huge + n * step, step))))
        writer = volume.connect()
        for block in range(200):
            writer.write(block, content(block, 2))
        with pytest.raises(TimeoutError):
            disk.poll(0)
    assert not any(client.wait(discard) for client, discard in discards)
    assert writer.read(0, 200) == content(0, 2, 200)
    assert_untroubled(volume)


def discard_limit(disk):
    """DMRSL, from the NVM command set's Identify Controller data, in bytes."""
    return struct.unpack_from("<I", disk._identify(6, 0), 4)[0] * disk.block_size


@pytest.mark.parametrize("block_size", [512, BLOCK])
def test_nvme_hosts_are_told_the_largest_discard(volume, target, block_size):
    volume.format(block_size=block_size)
    assert discard_limit(volume.connect()) == 256 * MIB
    volume.disconnect()
    target.unexport(volume.name)

    target.call("bdev_lvol_create_lvstore", bdev_name=volume.name, lvs_name="store")
    target.call("bdev_lvol_create", lvs_name="store", lvol_name="top", size_in_mib=16)
    with target.connect("store/top") as disk:
        assert discard_limit(disk) == 16 * MIB


def allocated(volume):
    return volume.image.stat().st_blocks * 512


def thin_volume(folder, target, **params):
    """Its metadata has a base of its own, so the image holds only data."""
    volume = Stack(folder, **params)
    sparse_file(volume.image, GIB)
    bases.aio(volume, 512, fallocate=True)
    bases.second_base(volume)
    volume.attach(target)
    volume.format()
    return volume


def bound(live):
    """With 1 MiB for the header, and for the file system's own blocks."""
    return live + live // 8 + 32 * MIB + MIB


@pytest.mark.parametrize("passdown", [False, True])
def test_rewriting_stays_within_the_allowance(folder, target, passdown):
    volume = thin_volume(folder, target, discard_passdown=passdown)
    disk, live, rounds = volume.connect(), 8 * MIB, 24
    before = volume.stats()["seals"]
    for _ in range(rounds):
        data = os.urandom(live)
        disk.write(0, data)
    assert allocated(volume) <= bound(live)
    # Without passdown, a version that no seal has seen gives up its physical block at once.
    assert volume.stats()["seals"] - before <= (rounds * live // (8 * MIB) if passdown else 0)
    assert disk.read(0, live // BLOCK) == data


def test_space_that_was_given_back_is_not_taken_again(folder, target):
    volume = thin_volume(folder, target, discard_passdown=True)
    disk, live = volume.connect(), 4 * MIB
    seals = volume.stats()["seals"]
    disk.write(0, os.urandom(96 * MIB))
    assert volume.stats()["seals"] == seals, "new data needs no seal"
    disk.unmap(0, disk.blocks)
    volume.seal()
    wait_for(lambda: allocated(volume) < 16 * MIB, "the base to shrink")

    for _ in range(24):
        disk.write(0, os.urandom(live))
    assert allocated(volume) <= bound(live) + 16 * MIB


def test_large_writes_fill_holes_before_they_pass_the_bound(folder, target):
    """Each round leaves one block of each run of eight physical blocks."""
    volume = thin_volume(folder, target)
    disk, blocks, rounds = volume.connect(), 8 * MIB // BLOCK, 9
    for first in range(0, rounds * blocks, blocks):
        disk.write(first, os.urandom(blocks * BLOCK))
        disk.run(*(disk.unmap_command(at + 1, 7) for at in range(first, first + blocks, 8)))
        volume.seal()
    assert allocated(volume) <= bound((blocks + rounds * blocks // 8) * BLOCK)
