# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The base as its owner sees it: a file to copy, compare and alter, with no idea of the format."""

import errno
import os

from harness.config import BLOCK

EMPTY = bytes(BLOCK)


def _extents(fd):
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield start, end


def snapshot(path):
    """The blocks that are not all zeroes, by number."""
    blocks = {}
    with open(path, "rb", buffering=0) as file:
        # The target writes past the page cache, and read-ahead would make holes look like data.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for start, end in _extents(file.fileno()):
            data = os.pread(file.fileno(), end - start, start)
            for at in range(0, len(data), BLOCK):
                if (block := data[at : at + BLOCK]) != EMPTY:
                    blocks[(start + at) // BLOCK] = block
    return blocks


def key_number(path):
    """How often the volume key was replaced, as the first header says."""
    return int.from_bytes(snapshot(path)[0][88:92], "little")


def changed(before, after):
    return {at for at in before.keys() | after.keys() if before.get(at) != after.get(at)}


def patch(path, blocks):
    with open(path, "r+b", buffering=0) as file:
        for at, data in blocks.items():
            os.pwrite(file.fileno(), data, at * BLOCK)
        os.fsync(file.fileno())


def restore(path, old, blocks=None):
    """Put back the given blocks of a snapshot, or all of it."""
    if blocks is None:
        blocks = changed(old, snapshot(path))
    patch(path, {at: old.get(at, EMPTY) for at in blocks})


def flipped(block, bit):
    altered = bytearray(block)
    altered[bit // 8] ^= 1 << bit % 8
    return bytes(altered)


def write_and_locate(volume, disk, block, data):
    """Write one block of an idle volume, and return where its data and its record went.

    A record of one write is nearly all zeroes. Data, even if it is not encrypted, must not be.
    """
    before = snapshot(volume.image)
    disk.write(block, data)
    after = snapshot(volume.image)
    written = changed(before, after)
    (pblock,) = (at for at in written if after.get(at, EMPTY).count(0) < BLOCK * 3 // 4)
    (record,) = written - {pblock}
    return pblock, record


class Backup:
    """The base and the anchor of an idle volume. If it is open, this is what a kill would leave."""

    def __init__(self, volume):
        self._volume = volume
        self.blocks = snapshot(volume.image)
        self._anchor = volume.anchor.read_bytes()

    def restore(self):
        """The volume must be closed."""
        restore(self._volume.image, self.blocks)
        self._volume.anchor.write_bytes(self._anchor)
