# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Each sector in turn goes bad, and pacctl shows that it costs exactly what its kind may."""

import itertools

import pytest

import specimens
from costs import PROBED, REDUNDANT, UNUSED, cost, is_counted, loses_its_shape, refusal_of
from damage import WAYS, fault
from model import content
from pacctl import Status
from sectors import BITMAPS
from specimens import blocks_in

STRIDE = 32


def assert_is_whole_and_takes_writes(specimen):
    data = content(0, 99)
    assert specimen.do("import", "--force", "-", input=data)["log"] == ""
    found = specimen.do("verify")
    assert (found["verified_blocks"], found["repaired_metadata"], found["log"]) == (1, 0, "")


def check_unused(specimen, sector, way):
    """There are so many that each gets one command, which recovers, writes, and verifies all."""
    found = specimen.do("recover", "--mark-lost")
    assert (found["verified_blocks"], found["lost_blocks"]) == (len(specimen.expected), 0)
    # An open reads some way past the journal's end.
    was_read = "Input/output error" in found["log"]
    assert found["repaired_metadata"] == was_read
    if was_read:
        assert fault(sector, way) in found["log"]
        assert not specimen.bad.is_unreadable(sector)


def check_free(specimen, sector, way):
    found = specimen.do("recover")
    assert found["repaired_metadata"] == is_counted(sector, way)
    assert (f"is being repaired: {fault(sector, way)}" in found["log"]) == is_counted(sector, way)
    assert "warning" not in found
    assert sector.kind not in PROBED or not specimen.bad.is_unreadable(sector)
    assert specimen.assert_holds()["log"] == "", "the repair lasts"


def check_data(specimen, sector, way):
    assert specimen.do("recover")["repaired_metadata"] == 0
    assert str(sector) in specimen.assert_holds(but=sector.blocks)["log"]


def check_leaf(specimen, sector, way):
    lost = cost(specimen, sector)
    found = specimen.do("recover", status=Status.OK if lost == sector.blocks else Status.DAMAGED)
    assert found["lost_blocks"] == 0
    specimen.assert_holds(but=lost)
    found = specimen.do("recover", "--mark-lost", status=Status.DAMAGED)
    assert (blocks_in(found), found["lost_blocks"]) == (lost, len(lost))
    assert str(sector) in found["log"]
    specimen.assert_holds(but=lost)


def check_record(specimen, sector, way):
    message = specimen.refuses(*refusal_of(way), "recover", "--mark-lost")
    assert str(sector) in message and "--accept-rollback" in message
    found = specimen.do("recover", "--accept-rollback")
    assert found["unknown_records"] == 1 and "any block may be stale" in found["warning"]
    assert fault(sector, way) in found["log"]

    blocks, found = specimen.export()
    bad = blocks_in(found)
    assert "warning" not in found
    for block in sector.blocks:
        specimen.expected.pop(block)
        assert block in bad or blocks.pop(block, None) == specimen.earlier.get(block)
    assert bad <= sector.blocks and blocks == specimen.expected


def check_shape(specimen, sector, way):
    found = specimen.run("recover", "--mark-lost")
    assert found["status"] != Status.OK
    assert str(sector) in found["error"]["message"]
    assert "--accept-rollback" in found["error"]["message"]
    specimen.assert_holds(options=["--accept-rollback"])
    found = specimen.do("recover", "--accept-rollback")
    assert found["unverified_branches"] == 1 and "any block may be stale" in found["warning"]
    specimen.assert_holds()


CHECKS = {
    **dict.fromkeys(REDUNDANT | PROBED, check_free),
    **dict.fromkeys(UNUSED, check_unused),
    "data": check_data,
    "leaf": check_leaf,
    "sealed record": check_record,
}


def sweep(specimen, sectors):
    seen = set()
    for sector, way in itertools.product(sectors, WAYS):
        # Only a page that is rebuilt can tell the two ways of altering it apart.
        if way == "overwritten" and sector.kind not in REDUNDANT:
            continue
        specimen.restore()
        specimen.bad.spoil(sector, way)
        check = check_shape if loses_its_shape(specimen, sector, way) else CHECKS[sector.kind]
        try:
            check(specimen, sector, way)
            if (check, way) not in seen:
                seen.add((check, way))
                assert_is_whole_and_takes_writes(specimen)
        except AssertionError as error:
            error.add_note(f"{sector.kind}, {way}: {sector}")
            raise


def test_every_sector_of_a_small_volume(folder, start):
    """Four in five are free physical blocks. Those go bad 40 at a time, none beside another."""
    specimen = specimens.make("small-killed", folder, start)
    sectors = list(specimen.survey)
    assert {sector.kind for sector in sectors} == CHECKS.keys() - {"label", "branch"}
    end = max(sector.number for sector in specimen.survey.all("data")) + 1
    sweep(specimen, sectors[:end])

    for first, way in itertools.product(range(end, end + STRIDE), ["flipped", "unreadable"]):
        specimen.restore()
        for sector in sectors[first::STRIDE]:
            assert sector.kind == "nothing"
            specimen.bad.spoil(sector, way)
        check_unused(specimen, sectors[first], way)


@pytest.mark.parametrize("name", [name for name in specimens.RECIPES if name != "small-killed"])
def test_every_sector_in_use(folder, start, name):
    """And one of each kind that is not, on each base."""
    specimen = specimens.make(name, folder, start)
    survey = specimen.survey
    assert survey.format == (1 if "format-1" in name else 2)
    assert len(survey.records) == (3 if "killed" in name else 0)
    assert len(survey.all("branch")) == (5 if specimen.size_mib > 2 else 0)
    assert all(survey.all(kind) for kind in BITMAPS)
    splayed = {sector.kind for sector in survey.pages.values() if specimen.is_splayed(sector)}
    assert splayed == ({"root", "branch"} if "dmt" in name else set())

    unused = [sector for sector in survey.samples() if sector.kind in UNUSED]
    sweep(specimen, [sector for sector in survey if sector.kind not in UNUSED] + unused)
