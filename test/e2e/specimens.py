# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Small volumes with something in every kind of sector, which can be put back after damage."""

import json
import os
from contextlib import contextmanager

import image
from damage import BadDisk, failed_blocks
from harness import config
from harness.config import BLOCK, MIB
from model import content
from pacctl import Offline, Status, listed, run
from pages import DEPTHS, LEAF_ENTRIES, read_leaf_often
from sectors import Survey
from test_golden import unpack
from upkeep import resize_base
from variants import close_if_open

# Under five branches, at a fan-out of 64. Reading the first splays its branch and the root.
LEAVES = [0, 1, 2, 3, 4, 64, 130, 200, 260]


class Specimen:
    """It starts from a golden volume, which has format 1, or else from a format with options.

    expected has each block that is not zeroes, and earlier what the last checkpoint has.
    """

    def __init__(self, folder, start, size_mib, *options, golden=None, two_bases=False):
        self.folder, self.size_mib = folder, size_mib
        self.bad = BadDisk(folder)
        self._start, self._target = start, None
        if golden:
            self.volume, _ = unpack(golden, folder)
        else:
            self.volume = Offline(folder, (size_mib + size_mib // 8 + 8) * MIB)
            if two_bases:
                self.volume.add_meta()
            self.volume.do("format", f"--size-mib={size_mib}", *options)
        self.volume.params["seal_interval_ms"] = 0
        self.paths = [self.volume.image, *self.volume.more[1:]]
        self.expected, _ = self.export()
        self._version, self._splayed = 1, set()

    def populate(self, killed):
        """If killed, three sealed records follow the last checkpoint."""
        with self.attached() as volume:
            frozen = {"splay_window": False} if Survey(volume).is_dmt else {}
            volume.open(**frozen)
            if volume.stats()["size_mib"] < self.size_mib:
                resize_base(volume, (self.size_mib + 16) * MIB)
                volume.call("grow", size_mib=self.size_mib)
            disk = volume.connect()
            leaves = [leaf for leaf in LEAVES if leaf * LEAF_ENTRIES < disk.blocks]
            # Each page's other slot holds a genuine, older one, and not all are in the same slot.
            for some in (leaves, leaves, []):
                self.write(disk, 1, *(leaf * LEAF_ENTRIES for leaf in some))
                volume.seal()
            volume.close()
            if frozen:
                balanced = self._shapes()
                volume.open(splay_probability=1)
                read_leaf_often(volume.connect(), LEAVES[0])
                volume.close()
                self._splayed = image.changed(balanced, self._shapes())
            self.earlier = dict(self.expected)
            if killed:
                volume.open(**frozen)
                disk = volume.connect()
                for block in (1, 7, 2 * LEAF_ENTRIES + 7):
                    self.write(disk, block, fua=True)
            self.save()
        self.restore()
        return self

    def save(self):
        """Keep what the files hold. If the volume is open, that is what a kill would leave."""
        self.survey = Survey(self.volume)
        self._saved = {path: (path.stat().st_size, image.snapshot(path)) for path in self.paths}
        self.anchor, self._expected = self.volume.anchor.read_bytes(), dict(self.expected)

    def restore(self):
        self.bad.heal()
        for path, (size, blocks) in self._saved.items():
            with open(path, "wb", buffering=0) as file:
                file.truncate(size)
                for at, data in blocks.items():
                    os.pwrite(file.fileno(), data, at * BLOCK)
        self.volume.anchor.write_bytes(self.anchor)
        self.expected = dict(self._expected)

    @contextmanager
    def attached(self):
        """Give it to a target, to which unreadable sectors are so. The block may kill that."""
        if self._target is None or self._target.stopped:
            self._target = self._start(env=self.bad.env)
        volume, target = self.volume, self._target
        if meta := self.paths[1:]:
            target.apply(config.aio_bdev("meta", *meta))
            volume.params["meta_bdev_name"] = "meta"
        volume.attach(target)
        try:
            yield volume
        finally:
            if not target.stopped:
                close_if_open(volume)
                volume.detach()
                if meta:
                    target.call("bdev_aio_delete", name="meta")

    def write(self, disk, *blocks, fua=False):
        self._version += 1
        written = {block: content(block, self._version) for block in blocks}
        disk.run(*(disk.write_command(block, data, fua) for block, data in written.items()))
        self.expected |= written

    def write_until(self, disk, first, condition):
        """Sealed writes from this block on, in so few records that no checkpoint is due."""
        while not condition():
            self._version += 1
            disk.write(first, content(first, self._version, 16), fua=True)
            self.expected |= {at: content(at, self._version) for at in range(first, first + 16)}
            first += 16

    def reuse_pblock(self, disk, overwrite):
        """Write 200 blocks, overwrite() some, and write on until another has block 0's old pblock.

        Returns the pblocks from before the overwrite.
        """
        self.write(disk, *range(200))
        self.volume.seal()
        before = Survey(self.volume).pblocks
        overwrite()
        self.write_until(disk, 200, lambda: before[0] in Survey(self.volume).pblocks.values())
        return before

    def failed(self, disk, also=()):
        """The blocks that cannot be read, of those that were written and of also."""
        return failed_blocks(disk, dict.fromkeys(also, image.EMPTY) | self.expected)

    def run(self, *words, **options):
        """Run pacctl, to which unreadable sectors are so. Returns its result and its messages."""
        done = run(*self.volume.words(*words), "--json", env=os.environ | self.bad.env, **options)
        return json.loads(done.stdout) | {"status": done.returncode, "log": done.stderr.decode()}

    def do(self, *words, status=Status.OK, **options):
        found = self.run(*words, **options)
        assert found["status"] == status, found
        return found

    def refuses(self, status, code, *words):
        return self.volume.refuses(status, code, *words, env=os.environ | self.bad.env)

    def export(self, *options):
        """The blocks that are not zeroes, and the command's result."""
        out = self.folder / "export.raw"
        found = self.run("export", "--zero-bad", *options, out)
        assert found["status"] == (Status.DAMAGED if blocks_in(found) else Status.OK), found
        blocks = image.snapshot(out)
        out.unlink()
        return blocks, found

    def assert_holds(self, but=frozenset(), options=()):
        """Exactly these blocks cannot be read, and all others are right. Returns the result."""
        blocks, found = self.export(*options)
        assert blocks_in(found) == but
        assert image.changed(blocks, self.expected) == but & self.expected.keys()
        assert not but & blocks.keys()
        return found

    def is_splayed(self, sector):
        return any(self.survey.pages[page] == sector for page in self._splayed)

    def _shapes(self):
        pages = Survey(self.volume).pages
        return {page: sector.read()[DEPTHS] for page, sector in pages.items() if page[0] > 0}


def blocks_in(found):
    assert "bad_ranges" in found, found
    return {at for first, count in listed(found) for at in range(first, first + count)}


# The size in MiB, the options of the format, the keywords of a Specimen, and whether it is killed.
RECIPES = {
    "small-killed": (1, [], {}, True),
    "two-bases-closed": (100, ["--arity=2"], {"two_bases": True}, False),
    "dmt-closed": (100, ["--tree=dmt"], {}, False),
    # Its allocation bitmap has two levels.
    "dmt-two-bases-killed": (130, ["--tree=dmt"], {"two_bases": True}, True),
    "format-1-closed": (100, [], {"golden": "grown"}, False),
    "format-1-two-bases-killed": (2, [], {"golden": "two-bases"}, True),
    "format-1-dmt-closed": (100, [], {"golden": "dmt-aes-256-gcm"}, False),
}


def make(name, folder, start):
    size_mib, options, keywords, killed = RECIPES[name]
    return Specimen(folder, start, size_mib, *options, **keywords).populate(killed)
