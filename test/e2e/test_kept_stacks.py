# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Each kind of stack comes back from a kept config: after a kill, a refusal, and offline."""

import pytest

import bases
from harness.config import MIB, call, malloc_bdev
from harness.volume import Volume
from node import Node, away, serves

BELOW = {
    "uring": bases.uring,
    "lvol": bases.lvol,
    "split": bases.partition,
    "passthru": bases.passthru,
    "raid0": lambda volume: bases.raid(volume, "raid0"),
    "raid1": lambda volume: bases.raid(volume, "raid1"),
    "metadata": bases.second_base,
}
XTS = {"cipher": "AES_XTS", "key": "0123456789abcdef" * 2, "key2": "fedcba9876543210" * 2}
ABOVE = {
    "pacp0": [call("bdev_split_create", base_bdev="pac", split_count=2)],
    "through": [call("bdev_passthru_create", name="through", base_bdev_name="pac")],
    "crypto": [
        call("accel_crypto_key_create", name="xts", **XTS),
        call("bdev_crypto_create", name="crypto", base_bdev_name="pac", key_name="xts"),
    ],
}


@pytest.fixture
def node(folder, start):
    return Node(folder, start)


def assert_comes_back(node, volume, export, offline=True):
    node.target.kill()
    node.boot()
    assert serves(export) and "*ERROR*" not in node.target.log()

    node.target.terminate()
    with away(volume.anchor):
        node.boot()
    assert volume.stats()["state"] == "refused" and not serves(export)
    volume.call("retry")
    assert serves(export)

    if offline:
        volume.call("offline")
        node.target.apply(malloc_bdev("unrelated", MIB))
        node.call("bdev_malloc_delete", name="unrelated")
        volume.call("retry")
    assert serves(export) and node.waiting() == []


def made(node, volume, **params):
    node.volumes.append(volume)
    volume.attach(node.target)
    volume.format(force=True, assume_durable=True, **params)
    return volume


@pytest.mark.parametrize("kind", BELOW)
def test_beneath_a_volume(node, kind):
    volume = bases.Stack(node.folder)
    BELOW[kind](volume)
    assert_comes_back(node, made(node, volume), node.serve("pac"))


@pytest.mark.parametrize("top", ABOVE)
def test_above_a_volume(node, top):
    volume = made(node, bases.Stack(node.folder))
    node.target.apply(*ABOVE[top])
    assert_comes_back(node, volume, node.serve(top))


def test_a_volume_on_a_volume(node):
    lower = made(node, bases.Stack(node.folder))
    made(node, Volume(node.folder, MIB, "upper", base_bdev_name="pac"))
    assert_comes_back(node, lower, node.serve("upper"))


@pytest.mark.parametrize("superblock", [False, True])
def test_a_raid_of_volumes(node, superblock):
    first, _ = (made(node, bases.Stack(node.folder, name)) for name in "ab")
    shape = {"raid_level": "raid0", "strip_size_kb": 64, "superblock": superblock}
    node.call("bdev_raid_create", name="top", base_bdevs=["a", "b"], **shape)
    assert_comes_back(node, first, node.serve("top"), offline=False)
