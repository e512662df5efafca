# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A folder of backups with their anchors, and a layer as docs/format.md describes it."""

import hashlib
import itertools
import shutil
import struct
from pathlib import Path

from harness.config import BLOCK
from harness.volume import Code
from pacctl import Status, result, run

META = 1 << 48
EXTENT = struct.Struct("<QQ")
PARENT, RECORD, DIGEST = 64, 96, 4064


class Layer:
    """blocks has the contents of each address."""

    def __init__(self, path):
        self.path, self.bytes = Path(path), Path(path).read_bytes()
        magic, version, count, extents = struct.unpack_from("<8sI4xQQ", self.bytes)
        assert (magic, version) == (b"PACLAYR\0", 1)
        self.index_at = (1 + count) * BLOCK
        index = list(EXTENT.iter_unpack(self.bytes[self.index_at :]))
        assert len(index) == extents + 1 and index[-1] == (2 * META, count)
        self.offsets = {
            address + i: (1 + position + i) * BLOCK
            for (address, position), (_, end) in itertools.pairwise(index)
            for i in range(end - position)
        }
        self.blocks = {at: self.bytes[start : start + BLOCK] for at, start in self.offsets.items()}

    def patch(self, offset, data, checksum=False):
        """Write the file as it was, but for these bytes."""
        altered = bytearray(self.bytes)
        altered[offset : offset + len(data)] = data
        if checksum:
            altered[DIGEST:BLOCK] = hashlib.sha256(altered[:DIGEST]).digest()
        self.path.write_bytes(altered)

    def flip(self, offset):
        self.patch(offset, bytes([self.bytes[offset] ^ 1]))

    def put_back(self):
        self.path.write_bytes(self.bytes)


def address_of(sector):
    """Of a Sector, in a layer."""
    return sector.number + (META if sector.base == "metadata base" else 0)


def needed(survey):
    """The contents of each address that a Survey finds in use, past the header area."""
    unused = {"nothing", "no record", "next record"}
    in_use = [sector for sector in survey if sector.kind not in unused and sector.number >= 32]
    return {address_of(sector): sector.read() for sector in in_use}


class Vault:
    """Backups of an Offline. Each is known by the URI of its anchor."""

    def __init__(self, volume):
        self.volume, self.key = volume, volume.key
        self.path, self.anchors = volume.folder / "vault", volume.folder / "anchors"
        self.site = volume.folder / "site"
        self.anchors.mkdir()
        self._numbers = itertools.count()
        self.clear_site()

    def new_anchor(self):
        return f"file:{self.anchors}/{next(self._numbers)}"

    def files(self):
        return sorted(self.path.iterdir()) if self.path.exists() else []

    def backup_words(self, anchor, *rest, source=None):
        """source is by default the closed volume."""
        closed = ["-b", self.volume.image, "-a", self.volume.params["anchor"], *self.volume.more]
        words = ["-k", self.key, "--to", self.path, "--snapshot-anchor", anchor, *rest]
        return ["backup", *(source or closed), *words]

    def backup(self, *rest, anchor=None, source=None, **options):
        """The result, with the URI as anchor."""
        anchor = anchor or self.new_anchor()
        found = result(*self.backup_words(anchor, *rest, source=source), **options)
        return {**found, "anchor": anchor}

    def running(self):
        """A source for backup()."""
        return [self.volume.name, "--socket", self.volume.target.socket]

    def frozen_copy(self):
        """A source for backup(): a snapshot of the running volume, with its journal as it is."""
        anchor, source = self.new_anchor(), []
        self.volume.call("freeze", snapshot_anchor=anchor, timeout_ms=60000)
        for flag, path in zip(
            ("-b", "-m"), [self.volume.image, *self.volume.more[1:]], strict=False
        ):
            source += [flag, shutil.copyfile(path, self.anchors / f"copy{flag}")]
        self.volume.call("thaw")
        return [*source, "-a", anchor]

    def reading(self, backup):
        return ["--from", self.path, "-k", self.key, "--snapshot-anchor", backup["anchor"]]

    def verify(self, backup, **options):
        return result("verify-backup", *self.reading(backup), **options)

    def clear_site(self):
        """Have nothing at the place that backups are restored to."""
        shutil.rmtree(self.site, ignore_errors=True)
        self.site.mkdir()
        self.base, self.anchor = self.site / "base", f"file:{self.site}/anchor"

    def place(self):
        meta = ["-m", self.site / "meta"] if self.volume.more else []
        return ["-b", self.base, *meta, "-a", self.anchor]

    def restore_words(self, backup, *rest, place=None):
        return ["restore", *self.reading(backup), *(place or self.place()), *rest]

    def restore(self, backup, *rest, place=None, **options):
        return result(*self.restore_words(backup, *rest, place=place), **options)

    def export(self, key=None):
        return run("export", *self.place(), "-k", key or self.key, "-")

    def restored(self, backup):
        """What a backup holds, once it is restored to a new place where nothing needs repair."""
        self.clear_site()
        assert self.restore(backup)["repaired_metadata"] == 0
        done = self.export()
        assert (done.returncode, done.stderr.count(b"damaged")) == (Status.OK, 0), done.stderr
        return done.stdout

    def assert_refused(self, backup, *causes):
        """Both commands refuse the backup for one of the causes, and leave nothing."""
        self.clear_site()
        for command in (self.verify, self.restore):
            error = command(backup, status=Status.TAMPERED)["error"]
            assert error["code"] == Code.ROLLBACK
            assert any(cause in error["message"] for cause in causes), error
        assert list(self.site.iterdir()) == []
