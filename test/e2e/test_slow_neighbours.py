# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""While a call on one volume waits for a disk, the others on its core serve I/O and calls."""

from contextlib import contextmanager

import pytest

import bases
from bases import Stack
from harness.config import MIB
from harness.paths import BUILD
from harness.process import wait_for
from harness.volume import Volume
from model import content
from test_retry import fence, replace_anchor
from upkeep import add_key, format_and_fill, send

STALL = {"LD_PRELOAD": str(BUILD / "test" / "libstall.so")}


@pytest.fixture
def volumes(folder, start):
    """The slow one's base is a file that the volume flushes. The other has a sealed write."""
    target = start(env=STALL)
    slow, other = Stack(folder, "slow", anchor_timeout_ms=600_000), Volume(folder, 16 * MIB)
    bases.uring(slow)
    slow.attach(target)
    other.attach(target)
    format_and_fill(other, 8)
    yield slow, other
    slow.disconnect()
    other.disconnect()


@contextmanager
def stalled(path, other):
    """The body starts a call that flushes the file. The other volume is then put to work."""
    stall = path.with_name(f"{path.name}.stall")
    stall.touch()
    try:
        yield
        wait_for(lambda: stall.stat().st_size, "the flush to begin")
        other.connect().write(0, content(0, 2), fua=True)
        assert len(other.target.call("bdev_pac_get_stats")) == 2
        add_key(other, "other_new")
        other.call("rekey", key_name="other_new", reencrypt=False)
        other.close()
        other.open(key_name="other_new")
        assert other.connect().read(0) == content(0, 2)
    finally:
        stall.unlink()


@pytest.mark.parametrize("file", ["key", "image"])
def test_format(volumes, file):
    slow, other = volumes
    with stalled(getattr(slow, file), other):
        request = send(slow.target, "create", format=True, **slow.params)
    request.result()


def test_open_on_a_base_that_comes_late(volumes):
    """That open is part of the base's examine."""
    slow, other = volumes
    slow.format()
    slow.close()
    slow.target.call("bdev_uring_delete", name=slow.base)
    slow.open(wait_for_base=True)
    slow.target.call("bdev_examine", name=slow.base)
    with stalled(slow.image, other):
        slow.target.apply(*slow.below)
    wait_for(lambda: slow.stats()["state"] == "online", "the open to end")


@pytest.mark.parametrize("verb", ["rekey", "grow", "delete", "retry"])
def test_call_on_an_open_volume(volumes, verb):
    slow, other = volumes
    disk, _ = format_and_fill(slow, 8, size_mib=16)
    disk.write(0, content(0, 2))
    path, params = slow.image, {}
    if verb == "rekey":
        add_key(slow, "new")
        path, params = slow.key.with_name("new.key"), {"key_name": "new"}
    elif verb == "retry":
        replace_anchor(slow, fence(slow, disk))
    with stalled(path, other):
        request = send(slow.target, verb, name=slow.name, **params)
    request.result()
