# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The default cache grows with the volume, and all of them share one budget."""

import math
import re
from pathlib import Path

import pytest

from harness.config import GIB, MIB, TIB
from harness.process import wait_for
from harness.volume import Volume
from model import content
from upkeep import resize_base, settings


def volume_of(size, folder, target, name="pac", **params):
    volume = Volume(folder, size + size // 8, name, **params)
    volume.attach(target)
    volume.format(size_mib=size // MIB)
    return volume


def cache_mib(volume):
    return volume.stats()["cache_size_mib"]


def default_mib(size):
    return max(64, math.ceil(size / MIB * 0.0015))


def saved(target):
    calls = target.call("framework_get_config", name="bdev")
    (params,) = (each["params"] for each in calls if each["method"] == "bdev_pac_create")
    return params


@pytest.mark.parametrize("size", [GIB, 100 * GIB])
def test_default_follows_the_size_and_is_not_saved(folder, target, size):
    volume = volume_of(size, folder, target)
    assert cache_mib(volume) == settings(volume)["cache_mib"] == default_mib(size)
    assert "cache_mib" not in saved(target)

    resize_base(volume, 250 * GIB)
    volume.call("grow", size_mib=200 * GIB // MIB)
    wait_for(lambda: cache_mib(volume) == default_mib(200 * GIB), "a larger cache")

    volume.call("set_options", cache_mib=5)
    assert cache_mib(volume) == saved(target)["cache_mib"] == 5


def test_default_caches_share_a_quarter_of_the_memory(folder, start):
    target = start(flags=["--interrupt-mode"])
    (kib,) = re.findall(r"MemTotal: *(\d+)", Path("/proc/meminfo").read_text())
    budget_mib = int(kib) // 1024 // 4
    first = volume_of(8 * TIB, folder, target, "first")
    alone = cache_mib(first)
    disk = first.connect()
    disk.write(0, content(0, 1))

    count = budget_mib // default_mib(8 * TIB) + 2
    others = [volume_of(8 * TIB, folder, target, f"other{n}") for n in range(count)]
    wait_for(lambda: sum(map(cache_mib, [first, *others])) <= budget_mib, "the caches to shrink")
    assert 0 < cache_mib(first) < alone
    assert disk.read(0) == content(0, 1)

    for other in others:
        other.close()
    wait_for(lambda: cache_mib(first) == alone, "the cache to grow again")
