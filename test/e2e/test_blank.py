# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Which bases are formatted without force."""

import itertools
import os

import pytest

import bases
import image
from bases import SIZE, Stack
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.process import wait_for
from harness.volume import Code, Volume
from model import content
from refusal import assert_refused
from upkeep import TRIPWIRE, refused, resize_base

SMALL = 8 * MIB
CKPT_RECORD = 8


def put(path, offset, data=b"\1"):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)
        os.fsync(file.fileno())


def destroy(volume):
    volume.disconnect()
    volume.target.unexport(volume.name)
    volume.call("destroy", uuid=volume.stats()["uuid"])


def overwrite_until_past(volume, offset):
    """How far a round gets depends on how soon seals free blocks, so no fixed number is enough."""
    disk = volume.connect()
    versions = itertools.count(1)

    def one_more_round():
        # The flush keeps this version's physical blocks from being reused at once.
        disk.write(0, content(0, next(versions), disk.blocks))
        disk.flush()
        return max(image.snapshot(volume.image)) * BLOCK > offset

    wait_for(one_more_round, "data in the last MiB of the base")


@pytest.fixture
def small(folder, shared_target):
    volume = Volume(folder, SMALL, f"pac{folder.suffix}", seal_interval_ms=0)
    volume.attach(shared_target)
    yield volume
    volume.detach()


@pytest.mark.parametrize("offset", [0, 1080, 8 * BLOCK, MIB - 1, SMALL - MIB, SMALL - 1])
def test_any_byte_in_either_end_needs_force(small, offset):
    put(small.image, offset)
    where = f"base bdev is not blank: it holds data in the sector at byte {offset // 512 * 512};"
    assert_refused(small, Code.BASE_NOT_BLANK, where, "force", format=True, size_mib=1)

    # Force leaves nothing of it behind, even outside the volume.
    small.format(force=True, size_mib=1)
    destroy(small)
    assert image.snapshot(small.image) == {}


def test_metadata_base_is_checked_too(folder, target):
    volume = Stack(folder)
    put(bases.second_base(volume), SIZE - 1)
    volume.attach(target)
    assert_refused(volume, Code.BASE_NOT_BLANK, "metadata bdev", str(SIZE - 512), format=True)


def test_ones_are_blank_and_the_middle_is_not_looked_at(small):
    put(small.image, 0, b"\xff" * SMALL)
    put(small.image, MIB, os.urandom(SMALL - 2 * MIB))
    small.format()
    small.connect().write(0, content(0, 1, 8))
    small.close()
    small.open()
    assert small.connect().read(0, 9) == content(0, 1, 8) + image.EMPTY
    small.close()


@pytest.mark.parametrize("two_bases", [False, True])
def test_full_and_grown_volume_needs_none_once_destroyed(folder, target, two_bases):
    volume = Stack(folder)
    os.truncate(volume.image, SMALL)
    if two_bases:
        bases.second_base(volume)
    volume.attach(target)
    volume.format()
    resize_base(volume, SMALL + 2 * MIB)
    volume.call("grow")
    overwrite_until_past(volume, SMALL + MIB)
    destroy(volume)
    volume.format()


def test_destroy_spares_what_lies_behind_the_volume(small):
    small.format(size_mib=1)
    put(small.image, SMALL - 1)
    destroy(small)
    assert list(image.snapshot(small.image)) == [SMALL // BLOCK - 1]


def test_interrupted_format_excuses_only_its_own_blocks(folder, start):
    """The format fails one step later each time, until it has written all that it writes."""
    volume = Volume(folder, SMALL, anchor_timeout_ms=1000)
    volume.attach(target := start(env=TRIPWIRE))
    steps = itertools.count(1)
    while CKPT_RECORD not in image.snapshot(volume.image):
        target.call("tripwire_arm", step=next(steps), fail=True)
        with pytest.raises(RpcError) as failure:
            volume.format()
        assert failure.value.code != Code.BASE_NOT_BLANK
        target.call("tripwire_arm", step=0)
    refused(Code.UNFINISHED, volume.open)

    header = image.snapshot(volume.image)[0]
    another_uuid = image.flipped(header, 16 * 8)
    for at, foreign in [(0, another_uuid), (0, b"MBR".ljust(BLOCK, b"\0")), (1, header)]:
        own = image.snapshot(volume.image)
        image.patch(volume.image, {at: foreign})
        assert_refused(volume, Code.BASE_NOT_BLANK, f"byte {at * BLOCK};", format=True)
        image.restore(volume.image, own)
    volume.format()
