# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A sector of each kind goes bad beneath a target, and costs exactly what its kind may."""

import pytest

import specimens
from costs import PROBED, REDUNDANT, UNUSED, cost, is_counted, refusal_of
from sectors import Survey
from upkeep import refused

pytestmark = [
    pytest.mark.parametrize("way", ["overwritten", "unreadable"]),
    pytest.mark.parametrize("name", ["dmt-two-bases-killed", "format-1-closed"]),
]


def check_service(specimen, disk, lost):
    """Exactly these blocks fail, until they are written again."""
    assert specimen.failed(disk, also=lost) == lost
    specimen.write(disk, 3, disk.blocks - 1, *sorted(lost)[:2], fua=True)
    lost -= {3, disk.blocks - 1, *sorted(lost)[:2]}
    assert specimen.failed(disk, also=lost) == lost
    assert specimen.volume.stats()["state"] == "online"
    return lost


def check_reopen(specimen, lost):
    volume = specimen.volume
    volume.close()
    volume.open()
    assert specimen.failed(volume.connect(), also=lost) == lost
    assert volume.scrub()["bad_metadata"] == 0
    assert volume.stats()["repaired_metadata"] == 0
    volume.close()


def test_a_sector_that_went_bad_while_closed(folder, start, name, way):
    specimen = specimens.make(name, folder, start)
    with specimen.attached() as volume:
        for sector in specimen.survey.samples():
            print(f"{sector.kind}: {sector}")
            specimen.restore()
            specimen.bad.spoil(sector, way)
            seen = len(volume.target.log())
            if sector.kind == "sealed record":
                assert str(sector) in refused(refusal_of(way)[1], volume.open)
                continue
            volume.open()
            lost = check_service(specimen, volume.connect(), cost(specimen, sector))
            assert volume.stats()["repaired_metadata"] == is_counted(sector, way)
            if is_counted(sector, way) or sector.blocks:
                assert str(sector) in volume.target.log()[seen:]
            check_reopen(specimen, lost)


def test_a_sector_that_goes_bad_while_open(folder, start, name, way):
    """A sealed record then costs nothing, since its entries are in memory too."""
    specimen = specimens.make(name, folder, start)
    frozen = {"splay_window": False} if specimen.survey.is_dmt else {}
    with specimen.attached() as volume:
        for sample in specimen.survey.samples():
            specimen.restore()
            volume.open(**frozen)
            disk = volume.connect()
            if sample.kind == "sealed record":
                specimen.write(disk, 9, fua=True)
            (sector,) = (each for each in Survey(volume).samples() if each.role == sample.role)
            print(f"{sector.kind}: {sector}")
            specimen.bad.spoil(sector, way)
            seen = len(volume.target.log())

            lost = sector.blocks if sector.kind in ("leaf", "data") else frozenset()
            assert specimen.failed(disk, also=lost) == lost
            found = volume.scrub()
            assert found["bad_blocks"] == len(lost)
            assert found["bad_metadata"] == found["mended_metadata"]
            counted = sector.kind in REDUNDANT - {"previous checkpoint record"}
            assert volume.stats()["repaired_metadata"] == counted
            if counted or lost:
                assert str(sector) in volume.target.log()[seen:]
            lost = check_service(specimen, disk, lost)
            if sector.kind in PROBED | UNUSED:
                volume.close()
                volume.open()
            check_reopen(specimen, lost)
