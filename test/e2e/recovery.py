# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A target ends under load, and the next one must find what the volume promised to keep."""

from bases import assert_untroubled


def kill_under(load, volume):
    volume.target.kill()
    load.abandon()


def promised(model, volume):
    """The floors that must survive a kill."""
    return model.sealed_floor if volume.params.get("write_mode") == "write_back" else model.floor


def recover(volume, target, model, floors=None):
    """Open the volume in a new target, and hold it against the model. Returns a connection."""
    volume.attach(target)
    volume.open()
    disk = volume.connect(queues=2)
    model.verify_recovery(disk, floors or promised(model, volume))
    assert_untroubled(volume)
    return disk
