# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A base that lies. Every lie ends in an error, never in wrong data."""

import json
import random
from dataclasses import dataclass

import pytest

import image
from damage import failed_blocks
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.volume import Code
from model import MARKER, content
from variants import VARIANTS, close_if_open, lodger

SIZE_MIB = 256
# Under every page of the tree, which has more pages than a cache of 1 MiB holds.
SPREAD = range(0, SIZE_MIB * MIB // BLOCK, 90)
VICTIM, NEIGHBOUR, DISTANT = SPREAD[10], SPREAD[11], SPREAD[-10]
# These share only the top of the tree with the victim.
FAR_HALF = SPREAD[len(SPREAD) // 2 :]


@dataclass
class History:
    """What the base's owner has learned by watching. old is from before the last write."""

    expected: dict
    old: dict
    victim_pblock: int
    neighbour_pblock: int
    victim_only: set
    killed: image.Backup
    closed: image.Backup


def make_history(volume):
    disk = volume.connect()
    expected = {block: content(block, 1) for block in SPREAD}
    disk.run(*(disk.write_command(block, data) for block, data in expected.items()))
    volume.seal()

    def overwrite(block, version):
        """Returns the data's physical block, and the other blocks that changed."""
        before = image.snapshot(volume.image)
        expected[block] = content(block, version)
        pblock, _ = image.write_and_locate(volume, disk, block, expected[block])
        volume.seal()
        return pblock, image.changed(before, image.snapshot(volume.image)) - {pblock}

    neighbour_pblock, _ = overwrite(NEIGHBOUR, 2)
    common = overwrite(DISTANT, 2)[1] | overwrite(DISTANT, 3)[1]
    # After two writes, wherever the volume looks in the old image it finds a genuine old entry.
    overwrite(VICTIM, 2)
    overwrite(VICTIM, 3)
    old = image.snapshot(volume.image)
    victim_pblock, metadata = overwrite(VICTIM, 4)
    killed = image.Backup(volume)
    volume.close()
    pblocks = victim_pblock, neighbour_pblock
    return History(expected, old, *pblocks, metadata - common, killed, image.Backup(volume))


# Each attack returns the blocks that must fail, and those that must stay readable.


def flip_a_bit(path, history):
    pblock = history.victim_pblock
    image.patch(path, {pblock: image.flipped(image.snapshot(path)[pblock], 12345)})
    return {VICTIM}, set(SPREAD) - {VICTIM}


def swap_two_blocks(path, history):
    now, one, other = image.snapshot(path), history.victim_pblock, history.neighbour_pblock
    image.patch(path, {one: now[other], other: now[one]})
    return {VICTIM, NEIGHBOUR}, set(SPREAD) - {VICTIM, NEIGHBOUR}


def replay_a_block_with_its_metadata(path, history):
    image.restore(path, history.old, history.victim_only | {history.victim_pblock})
    return {VICTIM}, set(FAR_HALF)


def put_back_the_whole_disk(path, history):
    image.restore(path, history.old)
    return {VICTIM}, set()


PARTIAL_ATTACKS = [flip_a_bit, swap_two_blocks, replay_a_block_with_its_metadata]


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request):
    return VARIANTS[request.param]


@pytest.fixture(scope="module")
def watched(shared_target, variant):
    with lodger(shared_target, 2 * SIZE_MIB * MIB, **variant) as volume:
        volume.format(size_mib=SIZE_MIB)
        yield volume, make_history(volume)


@pytest.fixture
def past(watched):
    """A closed volume and its history. Tests share them, and each starts from the same bytes."""
    volume, history = watched
    history.closed.restore()
    yield watched
    close_if_open(volume)


@pytest.fixture
def blank(shared_target, variant):
    with lodger(shared_target, 64 * MIB, **variant) as volume:
        yield volume


def crash(volume):
    """Close an idle volume, and leave its files as a kill would, without the cost of a restart."""
    killed = image.Backup(volume)
    volume.close()
    killed.restore()
    return killed


def check_attack(volume, disk, history, must_fail, must_read):
    failed = failed_blocks(disk, history.expected)
    assert must_fail <= failed
    assert not must_read & failed
    stats = volume.stats()
    assert stats["integrity_errors"] > 0
    assert stats["io_errors"] == 0
    if len(failed) <= 2:
        named = [range(v["block"], v["block"] + v["count"]) for v in stats["recent_violations"]]
        assert all(any(block in blocks for blocks in named) for block in failed)


@pytest.mark.parametrize("cache_mib", [64, 1])
@pytest.mark.parametrize("attack", [*PARTIAL_ATTACKS, put_back_the_whole_disk])
def test_while_open(past, variant, attack, cache_mib):
    volume, history = past
    # A read may by chance reshape a DMT, and healing the base would then undo a page's write.
    frozen = {"splay_window": False} if variant["tree"] == "dmt" else {}
    volume.open(cache_mib=cache_mib, **frozen)
    disk = volume.connect()
    assert not failed_blocks(disk, history.expected)
    honest, misses = image.snapshot(volume.image), volume.stats()["cache_misses"]

    must_fail, must_read = attack(volume.image, history)
    if cache_mib > 1:
        must_read |= set(SPREAD) - must_fail
    check_attack(volume, disk, history, must_fail, must_read)
    assert (volume.stats()["cache_misses"] > misses) == (cache_mib == 1)

    image.restore(volume.image, honest)
    assert not failed_blocks(disk, history.expected), "a base that heals costs no block"


@pytest.mark.parametrize("attack", PARTIAL_ATTACKS)
def test_while_closed(past, attack):
    volume, history = past
    must_fail, must_read = attack(volume.image, history)
    volume.open()
    check_attack(volume, volume.connect(), history, must_fail, must_read)


@pytest.mark.parametrize("end", ["closed", "killed"])
def test_old_disk_is_refused(past, end):
    volume, history = past
    honest = getattr(history, end)
    honest.restore()
    put_back_the_whole_disk(volume.image, history)
    with pytest.raises(RpcError) as refusal:
        volume.open()
    assert refusal.value.code == Code.ROLLBACK

    image.restore(volume.image, honest.blocks)
    volume.open()
    assert not failed_blocks(volume.connect(), history.expected)


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_old_disk_is_refused_by_the_next_process(volume, start, stop):
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    old = image.snapshot(volume.image)
    disk.write(0, content(0, 2), fua=True)
    getattr(volume.target, stop)()
    image.restore(volume.image, old)
    volume.attach(start())
    with pytest.raises(RpcError) as refusal:
        volume.open()
    assert refusal.value.code == Code.ROLLBACK


def test_overwriting_a_damaged_block_repairs_it(blank):
    volume = blank
    volume.format()
    disk = volume.connect()
    pblock, _ = image.write_and_locate(volume, disk, 5, content(5, 1))
    image.patch(volume.image, {pblock: image.EMPTY})
    with pytest.raises(NvmeError):
        disk.read(0, 8)
    disk.write(5, content(5, 2))
    assert disk.read(5) == content(5, 2)


def test_no_altered_block_of_a_killed_volume_yields_wrong_data(blank):
    """Every block on the base in turn: headers, bitmaps, pages, sealed records and data."""
    volume = blank
    volume.format(size_mib=8)
    disk = volume.connect()
    expected = {block: content(block, 1) for block in (0, 1, 700, 2047)}
    disk.run(*(disk.write_command(block, data) for block, data in expected.items()))
    volume.seal()
    for block in (1, 1500):
        expected[block] = content(block, 2)
        disk.write(block, expected[block], fua=True)
    honest = crash(volume)

    rng = random.Random(1)
    refusals = unreadable = 0
    for at, block in honest.blocks.items():
        used = [index for index, byte in enumerate(block) if byte]
        honest.restore()
        image.patch(volume.image, {at: image.flipped(block, 8 * rng.choice(used))})
        try:
            volume.open()
        except RpcError as refusal:
            assert refusal.code in (Code.ROLLBACK, Code.HEADER, Code.BAD_PAGE)
            refusals += 1
            continue
        unreadable += bool(failed_blocks(volume.connect(), expected))
        volume.close()
    assert refusals >= 2, "the two sealed records"
    assert unreadable >= len(expected)


@pytest.mark.parametrize("part", ["data", "record"])
def test_altered_unsealed_write_is_dropped_for_good(blank, part):
    volume = blank
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1, 3), fua=True)
    disk.write(0, content(0, 2))
    pblock, record = image.write_and_locate(volume, disk, 1, content(1, 2))
    disk.write(2, content(2, 2))
    honest = crash(volume).blocks
    at = pblock if part == "data" else record
    image.patch(volume.image, {at: image.flipped(honest[at], 8 * 40)})

    prefix = content(0, 2) + content(1, 1, 2)
    volume.open()
    assert volume.connect().read(0, 3) == prefix
    if part == "data":
        assert volume.stats()["dropped_blocks"] == 2
    crash(volume)

    image.restore(volume.image, honest, {at})
    volume.open()
    assert volume.connect().read(0, 3) == prefix


def test_no_plaintext_or_key_leaves_the_process(volume):
    target = volume.target
    volume.format()
    disk = volume.connect()
    same = content(0, 1) * 64
    for _ in range(2):
        disk.write(0, same, fua=True)
    blocks = image.snapshot(volume.image)
    ciphertexts = [block for block in blocks.values() if block.count(0) < 64]
    assert len(set(ciphertexts)) >= 128, "equal plaintexts must not look equal"

    saved = target.call("framework_get_config", name="bdev")
    (create,) = (call for call in saved if call["method"] == "bdev_pac_create")
    assert not create["params"].get("format")
    replies = [saved, volume.stats(), volume.seal(), target.call("bdev_get_bdevs")]
    replies += [target.call("framework_get_config", name="keyring")]
    target.terminate()

    key = volume.key.read_bytes()
    for where, data in {
        "the base": volume.image.read_bytes(),
        "the anchor": volume.anchor.read_bytes(),
        "a reply": json.dumps(replies).encode(),
        "the log": target.log().encode(),
    }.items():
        for secret in (MARKER, key[:8], key[-8:], key[:8].hex().encode()):
            leaked = secret in data or secret.upper() in data
            assert not leaked, f"{where} holds {secret}"
