# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""When the tree is hashed: within each write, or later."""

import pytest

from harness.config import MIB
from model import content
from pages import LEAF_ENTRIES, write_each_leaf
from variants import lodger


@pytest.fixture
def blank(shared_target):
    """Nothing but the update mode gives it a reason to update the tree."""
    with lodger(shared_target, 128 * MIB, size_mib=96, update_rate=0) as volume:
        yield volume


# The volume has 256 leaves. A path is a leaf and the nodes above it.
@pytest.mark.parametrize(
    ("tree", "path"),
    [
        ({"tree": "balanced", "arity": 2}, 9),
        ({"tree": "balanced", "arity": 16}, 3),
        ({"tree": "dmt", "splay_window": False}, 9),
    ],
    ids=["binary", "arity16", "dmt"],
)
@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
def test_sync_write_completes_with_its_whole_path_hashed(blank, tree, path, write_mode):
    blank.format(update_mode="sync", write_mode=write_mode, **tree)
    disk = blank.connect()
    write_each_leaf(disk, range(256))
    before = blank.stats()
    for block in range(0, disk.blocks, 13 * LEAF_ENTRIES):
        disk.write(block, content(block, 2))
        after = blank.stats()
        assert after["queue_depth"] == 0
        assert after["hashes"] - before["hashes"] == path
        before = after


@pytest.mark.parametrize("tree", ["balanced", "dmt"])
def test_async_write_completes_with_nothing_hashed(blank, tree):
    blank.format(update_mode="async", tree=tree)
    before = blank.stats()
    write_each_leaf(blank.connect(), range(20))
    after = blank.stats()
    assert (after["queue_depth"], after["hashes"]) == (20, before["hashes"])
    blank.seal()
    assert blank.stats()["hashes"] > before["hashes"] + 20
