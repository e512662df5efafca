# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What the tests of rekey, growth, destroy and scrub share."""

import os

import pytest

from harness import config
from harness.iostat import iostat
from harness.jsonrpc import Request, RpcError
from harness.paths import BUILD
from harness.process import TIMEOUT
from model import content

# The environment of a target that has the RPC of tripwire.c.
TRIPWIRE = {"LD_PRELOAD": str(BUILD / "test" / "libtripwire.so")}


def refused(code, action, *args, **params):
    """Returns the message of an RPC that must fail with this code."""
    with pytest.raises(RpcError) as refusal:
        action(*args, **params)
    assert refusal.value.code == code, refusal.value.message
    return refusal.value.message


def send(target, verb, **params):
    """Start the RPC bdev_pac_VERB."""
    return Request(target.socket, f"bdev_pac_{verb}", params, TIMEOUT)


def format_and_fill(volume, blocks, **params):
    """Returns a connection, and what the first blocks hold. All of it is in a checkpoint."""
    volume.format(**params)
    disk, data = volume.connect(), content(0, 1, blocks)
    disk.write(0, data)
    volume.seal()
    return disk, data


def reopened(volume, **params):
    volume.close()
    volume.open(**params)
    return volume.connect()


def add_key(volume, name, key=None):
    """Give the volume's target another key. Returns the call that did it."""
    path = config.write_key(volume.key.with_name(f"{name}.key"), key or os.urandom(32))
    call = config.file_key(name, path)
    volume.target.apply(call)
    return call


def settings(volume):
    (bdev,) = volume.target.call("bdev_get_bdevs", name=volume.name)
    return bdev["driver_specific"]["pac"]


def resize_base(volume, size, base=None, path=None):
    os.truncate(path or volume.image, size)
    volume.target.call("bdev_aio_rescan", name=base or volume.base)


def base_counts(volume):
    counts = iostat(volume.target, volume.base)
    return counts
