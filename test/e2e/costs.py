# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What a bad sector of each kind may cost."""

from harness.volume import Code
from pacctl import Status
from sectors import BITMAPS

REDUNDANT = {
    "header",
    "checkpoint record",
    "previous checkpoint record",
    "label",
    "root",
    "branch",
    *BITMAPS,
}
# Their bytes mean nothing, so only a read that fails can show that they are bad.
PROBED = {"spare block", "next record"}
UNUSED = {"no record", "nothing"}


def is_counted(sector, way):
    return sector.kind in REDUNDANT or (sector.kind in PROBED and way == "unreadable")


def cost(specimen, sector):
    """The journal has the entries of the blocks that its records change."""
    if sector.kind == "leaf":
        return sector.blocks.difference(*(record.blocks for record in specimen.survey.records))
    return sector.blocks if sector.kind == "data" else frozenset()


def loses_its_shape(specimen, sector, way):
    return specimen.survey.format == 1 and specimen.is_splayed(sector) and way != "flipped"


def refusal_of(way):
    return (Status.FAILED, Code.IO) if way == "unreadable" else (Status.TAMPERED, Code.ROLLBACK)
