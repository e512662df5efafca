# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What the bases show of a volume's metadata to someone who has no key."""

import struct

import pytest

import image
from envelopes import LEAF_BYTES, RECORD_HEAD
from model import content
from pacctl import DAMAGED, Offline, Status, result
from sectors import CHANGE, LOST, Survey
from test_golden import FORMAT_1, unpack
from test_wipe import tags
from upkeep import add_key, reopened

BLOCKS = [7, 300, 301, 1234, 2047]


def bases_of(volume):
    return [volume.image, *volume.more[1:]]


def shown(volume, entries):
    """The entries whose tag or nonce is anywhere on the bases."""
    loot = b"".join(data for path in bases_of(volume) for data in image.snapshot(path).values())
    return {entry for entry in entries if entry[0] in loot or entry[1] in loot}


def clear_records(survey):
    """The blocks of the journal that begin with a change that anybody can read."""
    journal = [*survey.records, *survey.all("next record"), *survey.all("no record")]
    changes = {sector: CHANGE.unpack_from(sector.read(), RECORD_HEAD) for sector in journal}
    return [
        sector
        for sector, (block, count, kind) in changes.items()
        if block < survey.blocks and 1 <= count <= 33 and kind in (1, 2)
    ]


@pytest.mark.parametrize(
    ("params", "leaves"),
    [
        ({}, "aes-gcm"),
        ({"cipher": "none", "update_mode": "sync"}, "aes-gcm"),
        ({"tree": "dmt", "leaves": "aes-gcm"}, "aes-gcm"),
        ({"leaves": "sha-256"}, "sha-256"),
        ({"tree": "dmt"}, "sha-256"),
    ],
)
def test_only_leaves_of_sha_256_show_entries_and_no_record_does(folder, target, params, leaves):
    volume = Offline(folder)
    volume.attach(target)
    volume.format(size_mib=8, seal_interval_ms=0, **params)
    assert volume.stats()["leaves"] == leaves
    disk = volume.connect()
    for block in BLOCKS:
        disk.write(block, content(block, 1))
    disk = reopened(volume, seal_interval_ms=0)
    in_leaves = Survey(volume).entries
    for block in BLOCKS:
        disk.write(block, content(block, 2), fua=True)

    survey = Survey(volume)
    assert [sorted(record.blocks) for record in survey.records] == [[block] for block in BLOCKS]
    assert (len(in_leaves), len(survey.entries)) == (len(BLOCKS), 2 * len(BLOCKS))
    assert shown(volume, survey.entries) == (in_leaves if leaves == "sha-256" else set())
    assert not clear_records(survey)


@pytest.mark.parametrize("name", FORMAT_1)
def test_an_upgrade_leaves_only_what_a_new_volume_would_show(folder, name):
    volume, expected = unpack(name, folder)
    before = Survey(volume)
    assert before.entries and shown(volume, before.entries) == before.entries
    header = expected["header"]
    is_default = (header["tree"], header["arity"]) == ("balanced", 128)
    assert volume.do("upgrade")["leaves"] == ("aes-gcm" if is_default else "sha-256")

    after = Survey(volume)
    assert not clear_records(after)
    if is_default:
        assert not shown(volume, before.entries | after.entries)
        assert not tags(bases_of(volume)[-1])


def test_a_bad_leaf_holds_an_upgrade_up_and_costs_nothing_once_it_heals(folder):
    volume, _ = unpack("balanced-aes-256-gcm", folder)
    data, before = volume.contents(), Survey(volume)
    leaf = before.one("leaf")
    honest = leaf.read()
    image.patch(leaf.path, {leaf.number: image.flipped(honest, 0)})
    error = result(*volume.words("upgrade"), status=Status.DAMAGED)["error"]
    assert error["code"] == DAMAGED and "unfinished" in error["message"]
    assert "unfinished" in result("info", "-b", volume.image)["advice"]

    image.patch(leaf.path, {leaf.number: honest})
    assert volume.contents() == data
    assert volume.do("upgrade")["upgraded"]
    assert "advice" not in volume.do("info")
    assert volume.contents() == data and not shown(volume, before.entries)


def test_a_target_finishes_an_upgrade_that_was_left_unfinished(folder, target):
    volume, _ = unpack("balanced-aes-256-gcm", folder)
    before = Survey(volume)
    leaf = before.one("leaf")
    honest = leaf.read()
    image.patch(leaf.path, {leaf.number: image.EMPTY})
    result(*volume.words("upgrade"), status=Status.DAMAGED)
    image.patch(leaf.path, {leaf.number: honest})

    volume.attach(target)
    volume.open()
    assert volume.await_task("reencrypt")["state"] == "finished"
    volume.close()
    assert not shown(volume, before.entries)


def test_a_re_encryption_rewrites_a_leaf_that_has_only_lost_blocks(folder, target):
    volume, _ = unpack("balanced-aes-256-gcm", folder)
    volume.do("upgrade")
    leaf = Survey(volume).one("leaf")
    image.patch(leaf.path, {leaf.number: image.EMPTY})
    volume.do("recover", "--mark-lost", status=Status.DAMAGED)

    volume.attach(target)
    volume.open()
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    assert volume.await_task("reencrypt")["state"] == "finished"
    volume.close()
    survey = Survey(volume)
    (generation,) = struct.unpack_from("<28xI", survey.one("leaf").read(), LEAF_BYTES)
    assert generation >> 31 == 1
    assert {survey.pblocks[block] for block in leaf.blocks} == {LOST}
