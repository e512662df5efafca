# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A DMT changes its shape to suit the load, and keeps that shape and its data."""

import itertools
import random

import pytest

from harness.config import BLOCK, MIB
from harness.volume import Volume
from model import Load, Model
from pages import LEAF_ENTRIES, Tree, read_leaf_often, write_each_leaf
from recovery import kill_under
from variants import lodger

BRANCH = (1, 0)
BALANCED = [6] * 64
# More than a cache of 1 MiB holds.
LEAVES = 320
HEAD = 3


@pytest.fixture(params=["async", "sync"])
def dmt(shared_target, request):
    """A closed volume whose first branch is full and balanced."""
    with lodger(shared_target, 64 * MIB, update_mode=request.param, splay_probability=1) as volume:
        volume.format(tree="dmt", splay_window=False)
        write_each_leaf(volume.connect(), range(64))
        volume.close()
        assert Tree(volume).depths(BRANCH) == BALANCED
        yield volume


def test_reads_alone_lift_a_leaf_and_a_reopen_keeps_it_there(dmt):
    dmt.open()
    read_leaf_often(dmt.connect(), 21)
    stats = dmt.stats()
    assert stats["splays"] > 0
    assert stats["data_bytes_written"] == 0
    dmt.close()
    shape = Tree(dmt).depths(BRANCH)
    assert shape[21] <= 2

    dmt.open()
    read_leaf_often(dmt.connect(), 21)
    assert dmt.stats()["splays"] == 0
    dmt.close()
    assert Tree(dmt).depths(BRANCH) == shape

    dmt.open()
    read_leaf_often(dmt.connect(), 21)
    read_leaf_often(dmt.connect(), 50, times=400)
    dmt.close()
    assert Tree(dmt).depths(BRANCH)[50] <= 2, "it follows a hot set that moves"


def test_closed_window_freezes_the_shape(dmt):
    dmt.open(splay_window=False)
    disk = dmt.connect()
    read_leaf_often(disk, 21)
    for version in range(2, 20):
        write_each_leaf(disk, [21], version)
    dmt.seal()
    assert dmt.stats()["splays"] == 0
    assert Tree(dmt).depths(BRANCH) == BALANCED


class LeafHeads:
    """A disk made of the first HEAD blocks of each leaf, so a small model spans a large tree."""

    def __init__(self, disk):
        self._disk = disk

    def __getattr__(self, name):
        member = getattr(self._disk, name)
        if name not in ("read_command", "write_command", "unmap_command", "write_zeroes_command"):
            return member
        return lambda block, *rest: member(block // HEAD * LEAF_ENTRIES + block % HEAD, *rest)

    def read(self, first, count):
        return self.run(*(self.read_command(at, HEAD) for at in range(first, first + count, HEAD)))


class RestlessLoad(Load):
    """Most writes sweep the leaves. The rest, and the reads, go to a hot leaf that moves."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._sweep = itertools.cycle(range(LEAVES))
        # Each stays hot for long enough to earn several lifts, whatever heat its branch has.
        hot = (self._random.randrange(LEAVES) for _ in itertools.count())
        self._hot = (leaf for leaf in hot for _ in range(60))

    def _issue(self, kind):
        is_hot = kind == self._read or self._random.random() < 0.2
        self._leaf = next(self._hot if is_hot else self._sweep)
        super()._issue(kind)

    def _extent(self, _longest=None):
        first, end = sorted(self._random.sample(range(HEAD + 1), 2))
        return range(self._leaf * HEAD + first, self._leaf * HEAD + end)


def test_sigkill_while_it_splays(folder, start):
    """The tree outgrows the cache, so reshaped pages are written between checkpoints too."""
    volume = Volume(folder, 256 * MIB, cache_mib=1, splay_probability=1)
    volume.attach(start())
    volume.format(tree="dmt", size_mib=LEAVES * LEAF_ENTRIES * BLOCK // MIB)
    rng = random.Random(1)
    model = Model(LEAVES * HEAD)
    # A leaf joins its branch, and can be lifted, only once it has been hashed.
    RestlessLoad(model, LeafHeads(volume.connect()), seed=0, read=0, zero=0).run(450)
    volume.close()

    def recover(**params):
        volume.open(**params)
        disk = LeafHeads(volume.connect(queues=2))
        model.verify_recovery(disk, model.floor)
        stats = volume.stats()
        assert (stats["state"], stats["integrity_errors"]) == ("online", 0)
        return disk

    for update_mode, seal_mode in itertools.product(["async", "sync"], ["journal", "root"]):
        disk = recover(update_mode=update_mode, seal_mode=seal_mode)
        load = RestlessLoad(model, disk, rng.random(), depth=32, read=120)
        enough = volume.stats()["splays"] + 5
        load.start(1200)
        load.start_until(lambda enough=enough: volume.stats()["splays"] >= enough, "five splays")
        load.start(rng.randrange(50, 200))
        kill_under(load, volume)
        volume.attach(start(reactors=rng.choice([1, 2])))
    recover()
    assert volume.stats()["cache_misses"] > 256, "the tree must outgrow the cache"
