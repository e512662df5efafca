# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The limits of repair: many sectors at once, the wrong disk, a rollback, a hole in the journal."""

import itertools
import os

import pytest

import image
import specimens
from costs import REDUNDANT, refusal_of
from damage import fault
from harness.config import MIB
from harness.paths import BUILD
from harness.process import wait_for
from harness.volume import Code, Volume
from model import content
from pacctl import Status
from sectors import BITMAPS, Sector, Survey
from specimens import Specimen, blocks_in

each_way = pytest.mark.parametrize("way", ["overwritten", "unreadable"])


@each_way
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("two-bases-closed", REDUNDANT),
        ("format-1-closed", REDUNDANT),
        # A branch's shape is in its parent.
        ("dmt-two-bases-killed", REDUNDANT - {"root"}),
        ("dmt-closed", REDUNDANT - {"branch", "checkpoint record"}),
    ],
)
def test_many_sectors_are_repaired_at_once(folder, start, name, kinds, way):
    """The slot bitmap and the leaf bitmap are what a rebuild finds its pages by."""
    specimen = specimens.make(name, folder, start)
    for spared in ({"slot bitmap", "leaf bitmap"}, {"root", "branch"}):
        specimen.restore()
        sectors = [each for each in specimen.survey if each.kind in kinds - spared]
        sectors.remove(specimen.survey.one("header"))
        for sector in sectors:
            specimen.bad.spoil(sector, way)
        found = specimen.do("recover")
        assert "warning" not in found
        assert all(fault(each, way) in found["log"] for each in sectors if each.kind not in BITMAPS)
        assert specimen.assert_holds()["log"] == ""
        assert specimen.do("verify")["repaired_metadata"] == 0
        Survey(specimen.volume).assert_pblock_map_is_exact()


@pytest.mark.parametrize("other", ["blank", "another volume's", "noise"])
def test_the_wrong_data_base_is_not_taken_for_a_bad_label(folder, start, other):
    specimen = specimens.make("format-1-two-bases-killed", folder, start)
    (other := folder / "other").mkdir()
    label, size = specimen.survey.one("label"), specimen.volume.image.stat().st_size
    if other == "another volume's":
        data = Specimen(other, start, 2, two_bases=True).populate(killed=True).paths[0].read_bytes()
    else:
        data = bytes(size) if other == "blank" else os.urandom(size)
    specimen.volume.image.write_bytes(data)

    for words in (["recover"], ["recover", "--mark-lost", "--accept-rollback"]):
        specimen.refuses(Status.USAGE, Code.NOT_A_VOLUME, *words)
    specimen.bad.spoil(label, "unreadable")
    assert str(label) in specimen.refuses(Status.FAILED, Code.IO, "recover")


@pytest.mark.parametrize("byte", [0, 8, 24, 55], ids=["magic", "uuid", "MAC", "end of the MAC"])
def test_a_label_with_a_flipped_bit_needs_no_data_to_vouch_for_it(folder, start, byte):
    specimen = Specimen(folder, start, 2, two_bases=True)
    label = Survey(specimen.volume).one("label")
    good = label.read()
    image.patch(label.path, {label.number: image.flipped(good, 8 * byte)})

    assert specimen.do("recover")["repaired_metadata"] == 1
    assert label.read() == good


def test_only_the_operator_can_vouch_for_the_base_of_an_empty_volume(folder, start):
    specimen = Specimen(folder, start, 2, two_bases=True)
    label = Survey(specimen.volume).one("label")
    specimen.bad.spoil(label, "overwritten")

    message = specimen.refuses(Status.USAGE, Code.NOT_A_VOLUME, "recover")
    assert str(label) in message and "--mark-lost" in message
    assert specimen.do("recover", "--mark-lost")["repaired_metadata"] == 1
    assert specimen.do("verify")["repaired_metadata"] == 0


def test_a_volume_whose_leaves_are_bad_does_not_pass_for_empty(folder, start):
    specimen = Specimen(folder, start, 2, two_bases=True).populate(killed=False)
    for sector in specimen.survey.all("leaf"):
        specimen.bad.spoil(sector, "overwritten")
    specimen.volume.image.write_bytes(os.urandom(specimen.volume.image.stat().st_size))

    assert "empty" not in specimen.refuses(
        Status.USAGE, Code.NOT_A_VOLUME, "recover", "--mark-lost"
    )


@each_way
def test_a_bad_branch_over_a_bad_leaf_costs_only_that_leaf(folder, start, way):
    specimen = specimens.make("two-bases-closed", folder, start)
    leaf, branch = specimen.survey.pages[0, 1], specimen.survey.pages[1, 0]
    for sector in (leaf, branch):
        specimen.bad.spoil(sector, way)

    assert str(branch) in specimen.refuses(Status.DAMAGED, Code.BAD_PAGE, "recover", "--mark-lost")
    found = specimen.do("recover", "--mark-lost", "--accept-rollback", status=Status.DAMAGED)
    assert (blocks_in(found), found["unverified_branches"]) == (leaf.blocks, 1)
    specimen.assert_holds(but=leaf.blocks)


def move_on(specimen):
    """Overwrite each block. Returns the survey and the bases from before that."""
    old = specimen.survey, {path: image.snapshot(path) for path in specimen.paths}
    with specimen.attached() as volume:
        volume.open()
        specimen.write(volume.connect(), *specimen.expected)
    specimen.save()
    return old


@each_way
@pytest.mark.parametrize("name", ["two-bases-closed", "dmt-closed"])
def test_no_damage_makes_an_old_disk_pass(folder, start, name, way):
    specimen = specimens.make(name, folder, start)
    old, bases = move_on(specimen)
    ckpt_records = {"checkpoint record", "previous checkpoint record"}
    for more in (
        set(),
        {"root"},
        {"root", "branch"},
        {"slot bitmap"},
        {*BITMAPS},
        {"root", *BITMAPS},
    ):
        specimen.restore()
        for path, blocks in bases.items():
            image.restore(path, blocks)
        for sector in itertools.chain(old, specimen.survey):
            if sector.kind in ckpt_records | more:
                specimen.bad.spoil(sector, way)
        for words in (["recover"], ["recover", "--mark-lost"]):
            found = specimen.run(*words)
            assert found["error"]["code"] in (Code.ROLLBACK, refusal_of(way)[1]), (more, found)
            assert specimen.volume.anchor.read_bytes() == specimen.anchor


@each_way
@pytest.mark.parametrize("name", ["two-bases-closed", "dmt-closed"])
def test_a_rebuild_does_not_take_in_an_old_leaf(folder, start, name, way):
    specimen = specimens.make(name, folder, start)
    old, bases = move_on(specimen)
    pages, meta = specimen.survey.pages, specimen.paths[-1]

    def put_back_a_leaf():
        specimen.restore()
        image.patch(meta, {pages[0, 64].number: bases[meta][old.pages[0, 64].number]})
        specimen.bad.spoil(pages[1, 1], way)

    put_back_a_leaf()
    specimen.assert_holds(but=pages[0, 64].blocks)
    for words in (["recover"], ["recover", "--mark-lost"]):
        message = specimen.refuses(Status.DAMAGED, Code.BAD_PAGE, *words)
        assert str(pages[1, 1]) in message and "--accept-rollback --mark-lost" in message
    specimen.assert_holds(but=pages[0, 64].blocks)

    put_back_a_leaf()
    specimen.bad.spoil(pages[2, 0], way)
    assert str(pages[2, 0]) in specimen.refuses(*refusal_of(way), "recover")


def test_a_genuine_older_marker_is_a_rollback(folder, start):
    specimen = specimens.make("small-killed", folder, start)
    ckpt_record, older = (
        specimen.survey.one("checkpoint record"),
        specimen.survey.one("previous checkpoint record"),
    )
    image.patch(ckpt_record.path, {ckpt_record.number: older.read()})
    assert str(ckpt_record) in specimen.refuses(Status.TAMPERED, Code.ROLLBACK, "recover")


@pytest.mark.parametrize(
    ("keeper", "offset", "page"), [("root", 2112, (1, 0)), ("checkpoint record", 288, (2, 0))]
)
def test_a_bad_copy_of_a_shape_is_repaired_before_it_is_needed(folder, start, keeper, offset, page):
    specimen = specimens.make("dmt-closed", folder, start)
    sector = specimen.survey.one(keeper)
    assert specimen.is_splayed(specimen.survey.pages[page]) and sector.read()[offset] & 1
    image.patch(sector.path, {sector.number: image.flipped(sector.read(), 8 * offset)})
    specimen.do("recover")
    specimen.bad.spoil(Survey(specimen.volume).pages[page], "unreadable")
    assert specimen.do("recover")["repaired_metadata"] == 1
    specimen.assert_holds()


def test_an_upgrade_gives_a_dmt_the_copies_of_its_shapes(folder, start):
    specimen = specimens.make("format-1-dmt-closed", folder, start)
    specimen.do("upgrade")
    specimen.save()
    splayed = [sector for sector in specimen.survey.pages.values() if specimen.is_splayed(sector)]
    assert {sector.kind for sector in splayed} == {"root", "branch"}
    for sector in splayed:
        specimen.restore()
        specimen.bad.spoil(sector, "unreadable")
        assert specimen.do("recover")["repaired_metadata"] == 1
        specimen.assert_holds()


def test_an_export_stops_at_an_unreadable_block_unless_told_to_go_on(folder, start):
    specimen = specimens.make("small-killed", folder, start)
    sector = specimen.survey.one("data")
    specimen.bad.spoil(sector, "unreadable")
    assert "--zero-bad" in specimen.refuses(Status.FAILED, Code.IO, "export", folder / "out")
    specimen.assert_holds(but=sector.blocks)


@each_way
def test_a_hole_in_the_journal_is_read_past_only_with_consent(folder, start, way):
    specimen = specimens.make("small-killed", folder, start)
    hole = specimen.survey.records[1]
    specimen.bad.spoil(hole, way)
    for block in hole.blocks:
        del specimen.expected[block]
    specimen.refuses(*refusal_of(way), "export", "--zero-bad", folder / "out")
    found = specimen.assert_holds(options=["--accept-rollback"])
    assert found["unknown_records"] == 1 and "any block may be stale" in found["warning"]
    specimen.refuses(*refusal_of(way), "recover")

    if way == "overwritten":
        found = specimen.do("adopt", "--accept-rollback")
        assert found["unknown_records"] == 1 and "any block may be stale" in found["warning"]
        specimen.assert_holds()


@each_way
def test_a_stale_entry_does_not_endanger_the_block_that_has_its_pblock(folder, start, way):
    specimen, stale = Specimen(folder, start, 4), range(8)
    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        data = content(0, 99, len(stale))
        before = specimen.reuse_pblock(disk, lambda: disk.write(0, data, fua=True))
        volume.target.kill()
    survey = Survey(volume)
    reused = {block for block in stale if before[block] in survey.pblocks.values()}
    assert reused and survey.records[0].blocks == set(stale)
    specimen.bad.spoil(survey.records[0], way)

    assert specimen.do("recover", "--accept-rollback")["lost_blocks"] == len(reused)
    assert blocks_in(specimen.do("verify", status=Status.DAMAGED)) == reused
    specimen.assert_holds(but=reused)
    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        for blocks in (stale, range(400, 1024)):
            specimen.write(disk, *blocks)
            volume.seal()
    specimen.assert_holds()
    Survey(volume).assert_pblock_map_is_exact()


def test_a_changed_volume_checkpoints_by_itself(folder, start):
    """All three volumes share a clock, so the one that is due shows that the others were polled."""
    clock = folder / "clock"
    clock.touch()
    target = start(env={"LD_PRELOAD": str(BUILD / "test" / "libleap.so"), "LEAP_FILE": str(clock)})
    hour = 3600
    usual = Volume(folder, 16 * MIB, "usual")
    slow = Volume(folder, 16 * MIB, "slow", seal_interval_ms=1000 * hour)
    never = Volume(folder, 16 * MIB, "never", seal_interval_ms=0)
    volumes, began = (usual, slow, never), {}
    for volume in volumes:
        volume.attach(target)
        volume.format()
        began[volume] = volume.stats()["checkpoints"]
        volume.connect().write(0, content(0, 1), fua=True)
        volume.disconnect()

    def checkpoints():
        return [volume.stats()["checkpoints"] - began[volume] for volume in volumes]

    os.truncate(clock, 60)
    assert wait_for(lambda: checkpoints()[0], "a checkpoint") == 1
    assert checkpoints() == [1, 0, 0]
    os.truncate(clock, hour + 1)
    wait_for(lambda: checkpoints()[1], "the slow volume's checkpoint")
    assert checkpoints() == [1, 1, 0], "a volume that has not changed needs none"


def test_an_unreadable_unsealed_block_costs_no_other_write_after_a_kill(folder, start):
    specimen = specimens.make("two-bases-closed", folder, start)
    data = specimen.volume.image
    with specimen.attached() as volume:
        volume.open()
        disk, before = volume.connect(), image.snapshot(data)
        specimen.write(disk, 5)
        (pblock,) = image.changed(before, image.snapshot(data))
        specimen.write(disk, 6)
        volume.target.kill()
    specimen.bad.spoil(Sector(data, pblock, "data base", "data"), "unreadable")

    with specimen.attached() as volume:
        volume.open()
        assert volume.stats()["kept_out"] == "none"
        assert specimen.failed(volume.connect()) == {5}


def test_an_unreadable_journal_block_is_healed_with_ones(folder, start):
    """A wipe skips zeroes, and zeroes that are only in a cache would hide an old record from it."""
    specimen = specimens.make("small-killed", folder, start)
    sector = specimen.survey.all("no record")[0]
    specimen.bad.spoil(sector, "unreadable")
    assert specimen.do("recover")["repaired_metadata"] == 1
    assert set(sector.read()) == {0xFF}
