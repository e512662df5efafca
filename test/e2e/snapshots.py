# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Taking a snapshot of a volume on a file, and making readers and clones of it."""

import image
from harness.volume import Volume


class Snapshot:
    """The constructor freezes the volume, copies its base, and thaws it."""

    def __init__(self, volume, name="monday", anchor=None):
        self.origin = volume
        self.anchor = volume.anchor.with_name(f"{name}.snapshot")
        self.uri = anchor or f"file:{self.anchor}"
        volume.call("freeze", snapshot_anchor=self.uri, timeout_ms=600_000)
        self.blocks = image.snapshot(volume.image)
        assert volume.call("thaw") is True

    def copy(self, name, target=None):
        """A volume with a new key and no anchor yet, whose base is a copy of the snapshot."""
        origin = self.origin
        copy = Volume(origin.image.parent, origin.image.stat().st_size, name)
        image.restore(copy.image, self.blocks)
        copy.attach(target or origin.target)
        return copy

    def reader(self, name, target=None):
        """Not open yet. Another target must have the origin's key."""
        reader = self.copy(name, target)
        reader.params |= {"key_name": self.origin.key_name, "anchor": self.uri, "read_only": True}
        return reader

    def cloning(self):
        """The parameters that make a clone."""
        return {"clone_of": self.uri, "origin_key_name": self.origin.key_name}

    def clone(self, name):
        clone = self.copy(name)
        clone.open(**self.cloning())
        return clone


def bdev_uuid(target, name):
    return target.call("bdev_get_bdevs", name=name)[0]["uuid"]


def holds(target, name, data):
    """Whether the bdev begins with the data."""
    with target.connect(name) as disk:
        return disk.read(0, len(data) // disk.block_size) == data


def write(target, name, data, block=0):
    with target.connect(name) as disk:
        disk.write(block, data, fua=True)
