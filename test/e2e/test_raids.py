# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A raid's superblock brings no plaintext to an untrusted disk, yet honest raids come back."""

import itertools
import uuid

import pytest

import image
import planted
from harness.config import BLOCK, call
from harness.jsonrpc import RpcError
from planted import make_lvol, make_raid, make_store
from stacks import (
    DATA,
    OTHER_UUID,
    RAID_UUID,
    SECOND_UUID,
    edit,
    examining,
    new_volume,
    read,
    save,
    write_and_export,
    write_blocks,
    written_by,
)

DISK_UUIDS = [f"5e1ec7ed-0000-4000-8000-00000000002{n}" for n in range(2)]


@pytest.fixture
def volume(folder):
    return new_volume(folder)


def test_a_raid_below_cannot_take_a_volumes_name(volume, start, folder):
    """The operator's own raid has a superblock, which the disk rewrites."""
    volume.below.append(make_raid("below", volume.base))
    volume.params["base_bdev_name"] = "below"
    volume.attach(start())
    volume.format()
    saved = save(volume.target, folder)

    image.patch(volume.image, written_by("raid"))
    edit(saved, lambda method: method != "bdev_pac_create")
    target = start(config_file=saved)
    with pytest.raises(RpcError):
        target.export("pac")
    assert "has the name or uuid of a volume" in target.log()


def uuid_of(target, name):
    return target.call("bdev_get_bdevs", name=name)[0]["uuid"]


def beside_a_disk(volume, start):
    """A target with the volume and the untrusted disk "other", and that disk's image."""
    other = volume.new_image("other")
    target = start(calls=[planted.disk("other", other, OTHER_UUID)])
    volume.attach(target)
    volume.format()
    return target, other


def mirror_above(target):
    """Two lvols that hold the raid "above", which is not assembled. Returns their uuids."""
    target.apply(make_store("pac"), make_lvol("store", "a"), make_lvol("store", "b"))
    legs = [uuid_of(target, f"store/{leg}") for leg in "ab"]
    for leg in legs:
        write_blocks(target, leg, planted.mirror("above", RAID_UUID, legs))
    return legs


def examine(target, *names):
    for name in names:
        target.call("bdev_pac_examine", name=name, module="raid")


def raid_names(target):
    return [raid["name"] for raid in target.call("bdev_raid_get_bdevs", category="all")]


def raid_members(target):
    raids = target.call("bdev_raid_get_bdevs", category="all")
    return {each["name"] for raid in raids for each in raid["base_bdevs_list"]} - {None}


@pytest.mark.parametrize("victim", ["pac", "store/guest"])
def test_a_raid_below_cannot_recruit_a_guests_data(volume, start, victim):
    """The disk lists the guest's bdev as a member, and the guest has written the same list."""
    target, other = beside_a_disk(volume, start)
    if victim != "pac":
        target.apply(make_store("pac"), make_lvol("store", "guest"))
    superblock = planted.mirror("below", RAID_UUID, [OTHER_UUID, uuid_of(target, victim)])
    write_blocks(target, victim, superblock)
    image.patch(other, superblock)

    examine(target, "other")
    assert raid_members(target) == {"other"}
    with target.connect(victim) as disk:
        assert disk.read(0, 1) == superblock[0]
    target.unexport(victim)

    # Not even on request, since the raid would mix a volume with an untrusted disk.
    examine(target, victim)
    assert raid_members(target) == {"other"}
    assert "would then mix volumes and untrusted disks" in target.log()


def test_a_disk_that_is_added_to_a_raid_cannot_recruit_a_volume(volume, start):
    """The raid lacks a member, so it takes a newer list from the disk that it is given."""
    first, second = volume.new_image("first"), volume.new_image("second")
    members = [OTHER_UUID, SECOND_UUID]
    image.patch(first, planted.mirror("below", RAID_UUID, members))
    target = start(calls=[planted.disk("first", first, OTHER_UUID)])
    examine(target, "first")
    volume.attach(target)
    volume.format()
    superblock = planted.mirror("below", RAID_UUID, [SECOND_UUID, uuid_of(target, "pac")], 2)
    write_blocks(target, "pac", superblock)
    image.patch(second, superblock)
    target.apply(planted.disk("second", second, SECOND_UUID))
    with pytest.raises(RpcError):
        target.call("bdev_raid_add_base_bdev", raid_bdev="below", base_bdev="second")
    assert raid_members(target) == {"second"}
    assert "superblock lists bdev 'pac'" in target.log()


@pytest.mark.parametrize("when", ["online", "awaited"])
def test_a_disk_cannot_join_a_raid_above_a_volume(volume, start, when):
    """It knows the raid's uuid, which clients see. A rebuild would copy plaintext to it."""
    target, other = beside_a_disk(volume, start)
    legs = mirror_above(target)
    target.call("bdev_pac_reserve_name", name=RAID_UUID)
    examine(target, legs[0])
    if when == "online":
        examine(target, legs[1])
        target.call("bdev_raid_remove_base_bdev", name=legs[1])

    # An online raid heeds only a superblock that is exactly as new as its own.
    for sequence in range(1, 5):
        image.patch(other, planted.mirror("above", RAID_UUID, [legs[0], OTHER_UUID], sequence))
        examine(target, "other")
        assert raid_members(target) == {legs[0]}


def test_raids_of_two_members_come_back_above_and_below(volume, start, folder):
    volume.below += [planted.disk("other", volume.new_image("other"), OTHER_UUID)]
    volume.below += [make_raid("below", volume.base, "other")]
    volume.params["base_bdev_name"] = "below"
    target = start()
    volume.attach(target)
    volume.format()
    target.apply(make_store("pac"), make_lvol("store", "a"), make_lvol("store", "b"))
    target.apply(make_raid("above", "store/a", "store/b"))
    export = write_and_export(target, "above")
    start(config_file=save(target, folder))
    assert read(export) == DATA


def test_a_mirror_below_comes_back_whichever_leg_is_newer(volume, start):
    """For a newer superblock, raid starts again, and looks for the members that it had."""
    paths = [volume.new_image(name) for name in ("first", "second")]
    target = start()
    for sequence, (path, leg) in enumerate(zip(paths, [OTHER_UUID, SECOND_UUID], strict=True), 1):
        image.patch(path, planted.mirror("below", RAID_UUID, [OTHER_UUID, SECOND_UUID], sequence))
        target.apply(planted.disk(path.stem, path, leg))
        examine(target, path.stem)
    write_and_export(target, "below")
    assert raid_members(target) == {"first", "second"}


@pytest.mark.parametrize("first", ["leg", "disk"])
@pytest.mark.parametrize("takes", ["uuid", "name"])
def test_a_disk_gets_nothing_of_a_raid_that_is_assembled_by_hand(volume, start, first, takes):
    """No config has reserved anything. The disk joins the raid, or is a whole one of its name."""
    target, other = beside_a_disk(volume, start)
    legs = mirror_above(target)
    if takes == "uuid":
        image.patch(other, planted.mirror("above", RAID_UUID, [legs[0], OTHER_UUID], 9))
    else:
        members = [OTHER_UUID, DISK_UUIDS[0]]
        image.patch(other, planted.mirror("above", SECOND_UUID, members, missing=members[1:]))

    if first == "leg":
        examine(target, legs[0], "other", legs[1])
        assert raid_members(target) == set(legs)
        assert read(write_and_export(target, "above")) == DATA
    else:
        examine(target, "other", *legs)
        assert raid_members(target) == {"other"}
        with pytest.raises(RpcError):
            target.export("above")
    assert "may have been tampered with" in target.log()
    assert DATA[:BLOCK] not in image.snapshot(other).values()


def test_the_member_of_a_raid_without_a_superblock_is_not_searched(volume, start):
    """Its first block is a guest's."""
    target, other = beside_a_disk(volume, start)
    member = uuid_of(target, "pac")
    target.apply(make_raid("top", "pac", superblock=False))
    write_blocks(target, "top", planted.mirror("guest", SECOND_UUID, [member, DISK_UUIDS[0]]))
    image.patch(other, planted.mirror("below", RAID_UUID, [OTHER_UUID, member]))
    examine(target, "other")
    assert "superblock lists bdev 'pac'" in target.log()
    assert "raid bdev guest" not in target.log()
    assert raid_names(target) == ["top", "below"]


def test_a_former_member_is_not_searched(volume, start):
    """A guest has it now. bdev_raid_add_base_bdev brings the superblock that lists it."""
    target, other = beside_a_disk(volume, start)
    member = uuid_of(target, "pac")
    second = volume.new_image("second")
    target.apply(planted.disk("second", second, SECOND_UUID), make_raid("old", "pac"))
    image.patch(other, planted.mirror("below", RAID_UUID, [OTHER_UUID, SECOND_UUID]))
    examine(target, "other")
    target.call("bdev_raid_delete", name="old")

    write_blocks(target, "pac", planted.mirror("guest", DISK_UUIDS[0], [member, DISK_UUIDS[1]]))
    image.patch(second, planted.mirror("below", RAID_UUID, [SECOND_UUID, member], 2))
    with pytest.raises(RpcError):
        target.call("bdev_raid_add_base_bdev", raid_bdev="below", base_bdev="second")
    assert raid_names(target) == ["below"]


@pytest.mark.parametrize("how", ["config", "by hand"])
@pytest.mark.parametrize("stale", ["listed", "missing"])
def test_a_mirror_of_three_comes_back_with_a_stale_leg(volume, start, how, stale):
    """One raid for each order, of the legs and of their slots. Leg 0 has an older superblock."""
    slots = [(0, 1, 2), (2, 1, 0)]
    calls, legs = {"disks": [], "permits": []}, {}
    for n, (order, slot) in enumerate(itertools.product(itertools.permutations(range(3)), slots)):
        raid_uuid, *uuids = (str(uuid.uuid4()) for _ in range(4))
        members = [uuids[leg] for leg in slot]
        for leg in order:
            name = f"disk{n}.{leg}"
            path = volume.new_image(name)
            newer = {"sequence": 2, "missing": uuids[:1] if stale == "missing" else []}
            image.patch(path, planted.mirror(f"r{n}", raid_uuid, members, **newer if leg else {}))
            calls["disks"].append(planted.disk(name, path, uuids[leg]))
            calls["permits"].append(call("bdev_pac_examine", name=name, module="raid"))
        legs[f"r{n}"] = {f"disk{n}.{leg}" for leg in range(stale == "missing", 3)}

    first, then = ("permits", "disks") if how == "config" else ("disks", "permits")
    target = start(calls=[*examining(), *calls[first], *calls[then]])
    target.call("bdev_wait_for_examine")
    online = target.call("bdev_raid_get_bdevs", category="online")
    assert {raid["name"] for raid in online} == set(legs)
    for raid in online:
        assert {each["name"] for each in raid["base_bdevs_list"]} >= legs[raid["name"]]
