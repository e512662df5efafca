# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Bad sectors, and which blocks they or a base that lies have cost."""

import random

import image
from harness.config import BLOCK
from harness.paths import BUILD

WAYS = ("flipped", "overwritten", "unreadable")


def read_each(disk, blocks):
    """Each block's data, or None where the read failed."""
    commands = {block: disk.submit(disk.read_command(block)) for block in blocks}
    return {at: None if disk.wait(read) else bytes(read.data) for at, read in commands.items()}


def failed_blocks(disk, expected):
    found = read_each(disk, expected)
    wrong = [block for block, data in found.items() if data not in (None, expected[block])]
    assert not wrong, "a read succeeded with wrong data"
    return {block for block, data in found.items() if data is None}


class BadDisk:
    """Spoils sectors. Those that are unreadable are so to programs that have env."""

    def __init__(self, folder):
        self._folder = folder / "unreadable"
        self._folder.mkdir()
        self.env = {
            "LD_PRELOAD": str(BUILD / "test" / "libunreadable.so"),
            "UNREADABLE_SECTORS": str(self._folder),
        }

    def spoil(self, sector, way):
        if way == "unreadable":
            self._mark(sector).touch()
            return
        if way == "flipped":
            data = sector.read()
            data = image.flipped(data, 8 * ((BLOCK - len(data.lstrip(b"\0"))) % BLOCK))
        else:
            assert way == "overwritten"
            data = random.Random(sector.number).randbytes(BLOCK)
        image.patch(sector.path, {sector.number: data})

    def is_unreadable(self, sector):
        return self._mark(sector).exists()

    def heal(self):
        """Make every sector readable."""
        for mark in self._folder.iterdir():
            mark.unlink()

    def _mark(self, sector):
        return self._folder / f"{sector.path.stat().st_ino}.{sector.number}"


def fault(sector, way):
    """How a message describes it."""
    return f"{sector} {'cannot be read' if way == 'unreadable' else 'is not what was written'}"
