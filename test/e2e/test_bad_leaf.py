# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A volume with a bad leaf goes on taking writes, and gives up nothing unasked."""

import pytest

import image
from harness.config import MIB
from harness.nvme import NvmeError
from harness.process import wait_for
from harness.volume import Code
from pacctl import Status
from pages import LEAF_ENTRIES
from sectors import Survey
from specimens import Specimen, blocks_in
from upkeep import add_key, refused, reopened, resize_base

PARKED_LEAVES = 16

pytestmark = pytest.mark.parametrize("way", ["flipped", "unreadable"])


def filled(folder, start, size_mib, blocks):
    specimen = Specimen(folder, start, size_mib)
    with specimen.attached() as volume:
        volume.open()
        specimen.write(volume.connect(), *blocks)
    specimen.save()
    return specimen


def spoil(specimen, sector, way):
    """Returns what heals it."""
    honest = sector.read()
    specimen.bad.spoil(sector, way)

    def heal():
        image.patch(sector.path, {sector.number: honest})
        specimen.bad.heal()

    return heal


def test_parked_writes_outlast_everything_and_enter_a_leaf_that_heals(folder, start, way):
    specimen = filled(folder, start, 4, range(3 * LEAF_ENTRIES))
    leaf = specimen.survey.pages[0, 1]
    heal, parked = spoil(specimen, leaf, way), {100, 101, 102, 191}

    def check(disk):
        assert specimen.failed(disk, also=parked) == leaf.blocks - parked
        stats = volume.stats()
        assert (stats["state"], stats["lost_blocks"]) == ("online", 0)
        assert stats["parked_blocks"] == len(parked)

    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        specimen.write(disk, 5, *parked)
        disk.unmap(101, 1)
        del specimen.expected[101]
        volume.seal()
        check(disk)
        assert str(leaf) in volume.stats()["last_error"]
        disk = reopened(volume)
        check(disk)

        parked.add(150)
        specimen.write(disk, 100, 150, fua=True)
        volume.target.kill()

    with specimen.attached() as volume:
        volume.open()
        check(volume.connect())
        resize_base(volume, 100 * MIB)
        volume.call("grow", size_mib=64)
        check(volume.connect())
        add_key(volume, "new")
        refused(Code.BAD_PAGE, volume.call, "rekey", key_name="new", reencrypt=True)
        volume.call("rekey", key_name="new", reencrypt=False)
        disk = reopened(volume, key_name="new")
        check(disk)

        heal()
        assert not specimen.failed(disk, also=parked)
        volume.seal()
        assert volume.stats()["parked_blocks"] == 0
        assert not specimen.failed(reopened(volume, key_name="new"), also=parked)
        assert volume.scrub()["bad_blocks"] == 0


def test_writes_beneath_too_many_bad_leaves_stop_all_writes(folder, start, way):
    firsts = range(0, (PARKED_LEAVES + 2) * LEAF_ENTRIES, LEAF_ENTRIES)
    specimen = filled(folder, start, 8, [*firsts, *(block + 1 for block in firsts)])
    leaves = specimen.survey.all("leaf")[: PARKED_LEAVES + 1]
    for leaf in leaves:
        specimen.bad.spoil(leaf, way)
    lost = frozenset().union(*(leaf.blocks for leaf in leaves)) - set(firsts)

    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        specimen.write(disk, *firsts[:PARKED_LEAVES])
        volume.seal()
        stats = volume.stats()
        assert (stats["state"], stats["parked_blocks"]) == ("online", PARKED_LEAVES)

        specimen.write(disk, firsts[PARKED_LEAVES])
        wait_for(lambda: volume.stats()["state"] == "read_only", "the volume to stop")
        assert "--mark-lost" in volume.stats()["last_error"]
        disk.flush()
        with pytest.raises(NvmeError):
            specimen.write(disk, firsts[-1])
        assert specimen.failed(disk) == lost & specimen.expected.keys()
        volume.target.kill()
        volume.disconnect()

    assert blocks_in(specimen.do("recover", "--mark-lost", status=Status.DAMAGED)) == lost
    specimen.assert_holds(but=lost)


def test_a_kill_leaves_a_bad_leaf_naming_pblocks_that_other_blocks_have(folder, start, way):
    everything = range(1024)
    specimen = filled(folder, start, 4, everything)
    leaf, moved = specimen.survey.pages[0, 0], range(40)
    freed = {specimen.survey.pblocks[block] for block in moved}

    def heirs():
        return {block for block, pblock in Survey(volume).pblocks.items() if pblock in freed}

    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        specimen.write(disk, *moved, fua=True)
        specimen.write_until(disk, 200, lambda: len(heirs()) > 8)
        volume.target.kill()
    assert Survey(volume).pages[0, 0] == leaf
    heal = spoil(specimen, leaf, way)

    lost = leaf.blocks - set(moved)
    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        assert specimen.failed(disk) == lost
        # Enough to go through every spare physical block.
        for _ in range(2):
            specimen.write(disk, *(block for block in everything if block not in lost))
            volume.seal()
            assert specimen.failed(disk) == lost
        assert volume.stats()["state"] == "online"

        heal()
        assert not specimen.failed(disk)
        volume.seal()
        assert volume.stats()["parked_blocks"] == 0
        disk = reopened(volume)
        for first in (0, 512, 0):
            specimen.write(disk, *range(first, first + 512))
            volume.seal()
            assert not specimen.failed(disk)
    specimen.assert_holds()
    Survey(volume).assert_pblock_map_is_exact()
