# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What each sector of a volume's bases holds, worked out from docs/format.md alone."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

from envelopes import ENTRY, Keys
from harness.config import BLOCK
from pages import HASH_SIZE, LEAF_ENTRIES

HEADER_AREA = 32
CHANGE = struct.Struct("<QII")
LOST = 2**64 - 1
MAP_BITS, BITMAP_FANOUT, MAP_SLOTS = 8 * BLOCK, 127, 4064
BITMAPS = ("slot bitmap", "leaf bitmap", "allocation bitmap")


@dataclass(frozen=True)
class Sector:
    """blocks are the volume's blocks that it holds, changes or vouches for."""

    path: Path
    number: int
    base: str
    kind: str
    blocks: frozenset = frozenset()

    def __str__(self):
        """As messages name it."""
        return f"sector {self.number} of the {self.base} (4 KiB at byte {self.number * BLOCK})"

    @property
    def role(self):
        return self.kind, self.base

    def read(self):
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.number * BLOCK)
            return file.read(BLOCK)


class Area:
    """The pages of the tree or of a bitmap. slots has the two addresses of each (level, index)."""

    def __init__(self, fanout, fewest_levels):
        self.fanout, self._fewest_levels = fanout, fewest_levels
        self.slots = {}

    def extend(self, start, bottom):
        """Add a region, and return its end."""
        widths = [bottom]
        while len(widths) < self._fewest_levels or widths[-1] > 1:
            widths.append(math.ceil(widths[-1] / self.fanout))
        self.pages = [(level, i) for level, width in enumerate(widths) for i in range(width)]
        added = [page for page in self.pages if page not in self.slots]
        self.slots |= {page: (at, at + len(added)) for at, page in enumerate(added, start)}
        return start + 2 * len(added)

    def children(self, page, data):
        """Those that are stored, each with its position in the page."""
        level, index = page
        for child in range(self.fanout if level > 0 else 0):
            if any(data[child * HASH_SIZE : (child + 1) * HASH_SIZE]):
                yield child, (level - 1, index * self.fanout + child)


class Survey:
    """The sectors of a volume that is closed, or idle with all of its writes sealed."""

    def __init__(self, volume):
        self._data = volume.image, "data base" if volume.more else "base"
        self._meta = (volume.more[1], "metadata base") if volume.more else self._data
        self._found = {}
        anchor = volume.anchor.read_bytes()
        header = self._note(self._meta, 0, "header").read()
        self.keys = Keys.of(volume, header)
        self._lay_out(header)
        self._note(self._meta, 16, "header")
        self._note(self._meta, 28, "spare block")
        if volume.more:
            self._note(self._data, 0, "label")
            self._note(self._data, 28, "spare block")
        number, cut, root_slots, sealed = struct.unpack_from("<96xQQ160xQ8xQ", anchor)
        self._note(self._meta, 8 + 16 * (number % 2), "checkpoint record")
        self._note(self._meta, 24 - 16 * (number % 2), "previous checkpoint record")

        self._bits = dict.fromkeys(BITMAPS, 0)
        for i, name in enumerate(BITMAPS):
            if any(anchor[176 + i * HASH_SIZE :][:HASH_SIZE]):
                self._visit_map(name, self._bitmaps[name].pages[-1], root_slots >> i & 1)
        # Where each block and each page is stored, and the sealed records in order.
        self.pblocks, self.pages, self.records = {}, {}, []
        # Every entry in a leaf or in a sealed record.
        self.entries = set()
        if any(anchor[144:176]):
            self._visit_tree(self._tree.pages[-1])
        self._visit_journal(cut, sealed)
        for block, pblock in self.pblocks.items():
            if pblock not in (0, LOST):
                self._note(self._data, pblock, "data", [block])

    def __iter__(self):
        for base, end in self._ends.items():
            for number in range(end):
                yield self._found.get((base, number)) or Sector(base[0], number, base[1], "nothing")

    def all(self, kind):
        return [sector for sector in self._found.values() if sector.kind == kind]

    def samples(self):
        """One of each kind on each base. Of the pages, those of the volume's last blocks."""
        return list({sector.role: sector for sector in [*self, *self.pages.values()]}.values())

    def one(self, kind):
        return self.all(kind)[0]

    def assert_pblock_map_is_exact(self):
        """Of a volume with no record after its checkpoint."""
        pblocks = [sector.number - self._first_pblock for sector in self.all("data")]
        assert self._bits["allocation bitmap"] == sum(1 << pblock for pblock in pblocks)

    def _note(self, base, number, kind, blocks=()):
        assert (base, number) not in self._found
        self._found[base, number] = Sector(base[0], number, base[1], kind, frozenset(blocks))
        return self._found[base, number]

    def _note_entry(self, entry):
        """Returns its physical block."""
        if entry[-1] not in (0, LOST):
            self.entries.add(entry)
        return entry[-1]

    def _lay_out(self, header):
        self.format, *size, tree, arity, growths = struct.unpack_from("<8xI20xQQI8xII8xI", header)
        self.blocks, self.is_dmt = size[0], tree == 2
        sizes = [struct.unpack_from("<QQI", header, 608 + 24 * i) for i in range(growths)]
        self._tree = Area(64 if arity <= 8 else arity, 2)
        self._bitmaps = {name: Area(BITMAP_FANOUT, 1) for name in BITMAPS}
        ends = self._ends = {self._meta: HEADER_AREA, self._data: HEADER_AREA}
        self._journal, self._first_pblock, earlier_pblocks = range(0), None, 0

        for blocks, pblocks, journal_blocks in [*sizes, size]:
            span = pblocks
            if self._first_pblock:
                ends[self._data] += pblocks - earlier_pblocks
                span = ends[self._data] - self._first_pblock
            end = ends[self._meta]
            if journal_blocks != len(self._journal):
                self._journal = range(end, end := end + journal_blocks)
            leaves = math.ceil(blocks / LEAF_ENTRIES)
            end = self._tree.extend(end, leaves)
            for name, bits in zip(BITMAPS, (len(self._tree.pages), leaves, span), strict=True):
                end = self._bitmaps[name].extend(end, math.ceil(bits / MAP_BITS))
            ends[self._meta] = end
            if not self._first_pblock:
                self._first_pblock = math.ceil(ends[self._data] / HEADER_AREA) * HEADER_AREA
                ends[self._data] = self._first_pblock + pblocks
            earlier_pblocks = pblocks

    def _visit_map(self, name, page, slot):
        area = self._bitmaps[name]
        data = self._note(self._meta, area.slots[page][slot], name).read()
        if page[0] == 0:
            self._bits[name] |= int.from_bytes(data, "little") << page[1] * MAP_BITS
        for position, child in area.children(page, data):
            self._visit_map(name, child, int.from_bytes(data[MAP_SLOTS:], "little") >> position & 1)

    def _visit_tree(self, page):
        tree, (level, index) = self._tree, page
        number = tree.slots[page][self._bits["slot bitmap"] >> tree.pages.index(page) & 1]
        span = LEAF_ENTRIES * tree.fanout**level
        blocks = range(index * span, min((index + 1) * span, self.blocks))
        kind = "leaf" if level == 0 else "root" if page == tree.pages[-1] else "branch"
        self.pages[page] = self._note(self._meta, number, kind, blocks if level == 0 else ())
        data = self.pages[page].read()
        entries = self.keys.entries(index, data) if level == 0 else b""
        for block, entry in zip(blocks, ENTRY.iter_unpack(entries), strict=False):
            self.pblocks[block] = self._note_entry(entry)
        for _, child in tree.children(page, data):
            self._visit_tree(child)

    def _visit_journal(self, cut, sealed):
        for seq in range(cut + 1, cut + 1 + len(self._journal)):
            number = self._journal[seq % len(self._journal)]
            if seq > sealed:
                self._note(self._meta, number, "next record" if seq == sealed + 1 else "no record")
                continue
            data = self.keys.changes(Sector(self._meta[0], number, "", "").read())
            at, changed = 0, {}
            while at < len(data):
                first, count, kind = CHANGE.unpack_from(data, at)
                at += CHANGE.size
                for block in range(first, first + count):
                    changed[block] = (
                        self._note_entry(ENTRY.unpack_from(data, at)) if kind == 1 else 0
                    )
                    at += ENTRY.size if kind == 1 else 0
            self.pblocks |= changed
            self.records.append(self._note(self._meta, number, "sealed record", changed))
