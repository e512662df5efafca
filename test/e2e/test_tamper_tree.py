# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A base that knows the format, and offers genuine tree pages at the wrong time or place."""

from dataclasses import dataclass

import pytest

import image
from damage import failed_blocks
from envelopes import LEAF_BYTES
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.volume import Code, Volume
from pages import DEPTHS, HASH_SIZE, Tree, read_leaf_often, write_each_leaf
from variants import DMT_VARIANTS, VARIANTS, close_if_open, lodger

# At any fan-out, these lie under more than one branch.
LEAVES = [*range(8), *range(16, 400, 8)]
HOT_LEAF = 5
LEAF, NEXT_LEAF, BRANCH, NEXT_BRANCH = (0, 0), (0, 1), (1, 0), (1, 1)


@dataclass
class Scene:
    """A closed volume. old holds the path to its first leaf from before its last writes."""

    volume: Volume
    expected: dict
    old: dict
    honest: image.Backup


@pytest.fixture(scope="module")
def scenes(shared_target, request):
    params = VARIANTS[request.param]
    with lodger(shared_target, 512 * MIB, **params) as volume:
        # Only reads reshape a DMT here, and only those of the hot leaf.
        frozen = {"splay_window": False} if params["tree"] == "dmt" else {}
        volume.params |= frozen
        volume.format(size_mib=256)
        disk = volume.connect()
        write_each_leaf(disk, LEAVES, version=1)
        volume.seal()
        tree = Tree(volume)
        old = {(level, 0): tree.read((level, 0)) for level in range(tree.top[0] + 1)}
        expected = write_each_leaf(disk, LEAVES, version=2)
        volume.close()
        if frozen:
            volume.open(splay_window=True, splay_probability=1)
            read_leaf_often(volume.connect(), HOT_LEAF)
            volume.close()
        yield Scene(volume, expected, old, image.Backup(volume))


@pytest.fixture
def scene(scenes):
    scenes.honest.restore()
    yield scenes
    close_if_open(scenes.volume)


# Each forgery returns the pages to put in place. The first is the highest.


def stale_leaf(_tree, old):
    return {LEAF: old[LEAF]}


def stale_branch(_tree, old):
    return {BRANCH: old[BRANCH]}


def stale_branch_with_its_leaf(_tree, old):
    return {BRANCH: old[BRANCH], LEAF: old[LEAF]}


def stale_top(tree, old):
    return {tree.top: old[tree.top]}


def sibling_leaf(tree, _old):
    return {LEAF: tree.read(NEXT_LEAF)}


def sibling_branch(tree, _old):
    return {BRANCH: tree.read(NEXT_BRANCH)}


def top_as_a_branch(tree, _old):
    return {BRANCH: tree.read(tree.top)}


def branch_of_zeroes(_tree, _old):
    return {BRANCH: image.EMPTY}


def two_leaves_swapped_with_their_hashes(tree, _old):
    page = tree.read(BRANCH)
    swapped = page[HASH_SIZE : 2 * HASH_SIZE] + page[:HASH_SIZE] + page[2 * HASH_SIZE :]
    return {BRANCH: swapped, LEAF: tree.read(NEXT_LEAF), NEXT_LEAF: tree.read(LEAF)}


def last_byte_of_a_branch(tree, _old):
    return {BRANCH: image.flipped(tree.read(BRANCH), 8 * BLOCK - 1)}


def byte_behind_the_entries(tree, _old):
    """It is the tag of an encrypted leaf."""
    return {LEAF: image.flipped(tree.read(LEAF), 8 * LEAF_BYTES)}


def last_byte_of_a_leaf(tree, _old):
    return {LEAF: image.flipped(tree.read(LEAF), 8 * BLOCK - 1)}


def stale_entries_before_the_latest_envelope(tree, old):
    return {LEAF: old[LEAF][:LEAF_BYTES] + tree.read(LEAF)[LEAF_BYTES:]}


def with_depths(tree, page, depths):
    altered = bytearray(tree.read(page))
    altered[DEPTHS] = depths
    return {page: bytes(altered)}


def stale_shape(tree, old):
    return with_depths(tree, BRANCH, old[BRANCH][DEPTHS])


def other_shape_of_the_top(tree, _old):
    """A list is a tree too, and with so few children it is not too deep."""
    count = len([depth for depth in tree.depths(tree.top) if depth])
    depths = [*range(1, count), count - 1]
    return with_depths(tree, tree.top, bytes(depths).ljust(tree.fanout, b"\0"))


def depths_that_make_no_tree(tree, _old):
    first, *rest = tree.depths(BRANCH)
    return with_depths(tree, BRANCH, [first + 1, *rest])


def greatest_depths(tree, _old):
    return with_depths(tree, BRANCH, [255 if depth else 0 for depth in tree.depths(BRANCH)])


def depth_of_an_absent_child(tree, _old):
    return with_depths(tree, BRANCH, [*tree.depths(BRANCH)[:-1], 1])


def check_repair(scene, address):
    """The pages beneath the forgery are genuine, and give the branch that it replaced."""
    volume, seen = scene.volume, len(scene.volume.target.log())
    for repairs in (1, 0):
        volume.open()
        assert not failed_blocks(volume.connect(), scene.expected)
        stats = volume.stats()
        assert (stats["state"], stats["io_errors"]) == ("online", 0)
        assert (stats["repaired_metadata"], stats["integrity_errors"]) == (repairs, repairs)
        volume.close()
    assert f"sector {address} of the base" in volume.target.log()[seen:]


def check_forgery(scene, forgery):
    volume, tree = scene.volume, Tree(scene.volume)
    forged = forgery(tree, scene.old)
    assert all(data != tree.read(page) for page, data in forged.items())
    addresses = {tree.address(page): data for page, data in forged.items()}
    image.patch(volume.image, addresses)

    highest = next(iter(forged))
    if LEAF not in forged:
        check_repair(scene, tree.address(highest))
        return

    volume.open()
    disk, lost = volume.connect(), tree.beneath(highest)
    assert failed_blocks(disk, scene.expected) == scene.expected.keys() & lost
    stats = volume.stats()
    assert (stats["state"], stats["io_errors"]) == ("online", 0)
    named = {(v["block"], v["count"], v["in_tree"]) for v in stats["recent_violations"]}
    assert named == {(lost.start, len(lost), True)}

    image.restore(volume.image, scene.honest.blocks, addresses)
    assert not failed_blocks(disk, scene.expected), "a base that heals costs no block"


@pytest.mark.parametrize(
    "forgery",
    [
        stale_leaf,
        stale_branch,
        stale_branch_with_its_leaf,
        stale_top,
        sibling_leaf,
        sibling_branch,
        top_as_a_branch,
        branch_of_zeroes,
        two_leaves_swapped_with_their_hashes,
        last_byte_of_a_branch,
        byte_behind_the_entries,
        last_byte_of_a_leaf,
        stale_entries_before_the_latest_envelope,
    ],
)
@pytest.mark.parametrize("scenes", VARIANTS, indirect=True)
def test_forged_page_is_rebuilt_or_costs_exactly_the_blocks_beneath_it(scene, forgery):
    check_forgery(scene, forgery)


@pytest.mark.parametrize(
    "forgery",
    [
        stale_shape,
        other_shape_of_the_top,
        depths_that_make_no_tree,
        greatest_depths,
        depth_of_an_absent_child,
    ],
)
@pytest.mark.parametrize("scenes", DMT_VARIANTS, indirect=True)
def test_shape_of_a_dmt_is_authenticated(scene, forgery):
    check_forgery(scene, forgery)


@pytest.mark.parametrize("scenes", VARIANTS, indirect=True)
def test_stale_path_from_the_top_to_a_leaf_is_refused(scene):
    tree = Tree(scene.volume)
    image.patch(scene.volume.image, {tree.address(page): data for page, data in scene.old.items()})
    with pytest.raises(RpcError) as refusal:
        scene.volume.open()
    assert refusal.value.code == Code.ROLLBACK
