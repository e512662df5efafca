# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A volume's tree pages: where docs/format.md puts them, and I/O that is aimed at its leaves."""

import math
import struct

from harness.config import BLOCK
from model import content

LEAF_ENTRIES = 96
JOURNAL_START = 32
HASH_SIZE = 32
DEPTHS = slice(2048, 2048 + 64)
ANCHOR_ROOT_SLOTS = 96 + 176


class Tree:
    """The tree of the last checkpoint. A page is named by its level and its index in the level."""

    def __init__(self, volume):
        self._image = volume.image
        self.blocks, journal_blocks, arity = struct.unpack_from("<32xQ8xI12xI", self._read(0))
        self.fanout = 64 if arity <= 8 else arity
        self._widths = [math.ceil(self.blocks / LEAF_ENTRIES)]
        while len(self._widths) < 2 or self._widths[-1] > 1:
            self._widths.append(math.ceil(self._widths[-1] / self.fanout))
        self.top = (len(self._widths) - 1, 0)
        self._start, self._pages = JOURNAL_START + journal_blocks, sum(self._widths)

        assert self._pages <= 8 * BLOCK, "the slot bitmap must be one page"
        slot = volume.anchor.read_bytes()[ANCHOR_ROOT_SLOTS] & 1
        self._slots = int.from_bytes(self._read(self._start + 2 * self._pages + slot), "little")

    def address(self, page):
        level, index = page
        number = sum(self._widths[:level]) + index
        return self._start + number + self._pages * (self._slots >> number & 1)

    def read(self, page):
        return self._read(self.address(page))

    def beneath(self, page):
        """The blocks whose entries a page vouches for."""
        level, index = page
        span = LEAF_ENTRIES * self.fanout**level
        return range(index * span, min((index + 1) * span, self.blocks))

    def depths(self, page):
        """How deep each child of a DMT's branch is."""
        return list(self.read(page)[DEPTHS])

    def _read(self, address):
        with open(self._image, "rb", buffering=0) as file:
            file.seek(address * BLOCK)
            return file.read(BLOCK)


def write_each_leaf(disk, leaves, version=1):
    """Write the first block of each leaf, and return what those blocks hold."""
    written = {block: content(block, version) for block in (leaf * LEAF_ENTRIES for leaf in leaves)}
    disk.run(*(disk.write_command(block, data) for block, data in written.items()))
    return written


def read_leaf_often(disk, leaf, times=200):
    disk.run(*(disk.read_command(leaf * LEAF_ENTRIES) for _ in range(times)))
