# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Volumes of 4 TiB and more, on sparse files. test/scale has the engine's tests, up to 1 PiB."""

import os
import random
import subprocess
import sys
import time

import pytest

from harness.config import BLOCK, GIB, MIB, TIB, sparse_memory_file
from harness.iostat import iostat
from harness.paths import SCRIPTS
from harness.process import TIMEOUT
from harness.volume import Code, Volume
from model import ZEROES, content
from upkeep import refused

SIZE = 4 * TIB


def volume_of(size, folder, target):
    volume = Volume(folder, size + size // 8, f"pac{size}", size_mib=size // MIB, cache_mib=1)
    volume.attach(target)
    return volume


def scatter(disk, count):
    """Write the first block, the last, and others anywhere. Returns them."""
    blocks = {0, disk.blocks - 1, *random.Random(1).sample(range(disk.blocks), count)}
    disk.run(*(disk.write_command(block, content(block, 1)) for block in blocks))
    return sorted(blocks)


def holds(disk, blocks, version):
    data = disk.run(*(disk.read_command(block) for block in blocks))
    return data == b"".join(content(block, version) for block in blocks)


def base_traffic(volume):
    counts = iostat(volume.target, volume.base)
    return counts["bytes_read"], counts["bytes_written"]


def test_format_and_discard_touch_little(folder, target, report):
    volume = volume_of(SIZE, folder, target)
    began = time.monotonic()
    volume.format()
    format_time = time.monotonic() - began
    read, written = base_traffic(volume)
    assert written < 64 * MIB

    disk = volume.connect()
    assert disk.blocks * BLOCK == SIZE
    assert holds(disk, [0, disk.blocks - 1, *range(1, disk.blocks, disk.blocks // 500)], ZEROES)
    assert base_traffic(volume)[0] == read, "a block that was never written needs no base I/O"

    blocks = scatter(disk, 100)
    volume.close()
    volume.open()
    disk = volume.connect()
    assert holds(disk, blocks, 1)

    before = sum(base_traffic(volume))
    began = time.monotonic()
    disk.unmap(0, disk.blocks)
    assert holds(disk, blocks, ZEROES)
    volume.seal()
    discard_time = time.monotonic() - began
    assert sum(base_traffic(volume)) - before < 64 * MIB

    volume.close()
    volume.open()
    assert holds(volume.connect(), blocks, ZEROES)
    report(
        f"4 TiB: format took {format_time:.2f} s and wrote {written / MIB:.1f} MiB; "
        f"discarding all of it took {discard_time:.2f} s"
    )


@pytest.fixture
def vast(folder, target):
    """A volume that is not formatted yet, on a base with room for 1 PiB."""
    volume = Volume(folder, 0)
    with sparse_memory_file(2200 * TIB) as volume.image:
        volume.attach(target)
        yield volume


def test_memory_follows_what_was_written_not_the_capacity(vast, report):
    size = 32 * TIB
    before = vast.target.resident()
    vast.format(size_mib=GIB // MIB)
    vast.call("grow", size_mib=size // MIB)
    blocks = scatter(vast.connect(), 300)
    vast.close()
    vast.open()
    assert holds(vast.connect(), blocks, 1)
    gained = vast.target.resident() - before
    assert gained <= 128 * MIB
    report(f"32 TiB, with 300 scattered blocks: {gained / MIB:.0f} MiB resident")


def test_a_size_that_could_not_be_filled_is_refused(vast):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") > 80 * GIB:
        pytest.skip("this machine has the memory for a volume of any size")
    largest = 1024 * TIB // MIB
    for params in ({"size_mib": largest}, {}):
        assert "MiB of memory" in refused(Code.NO_MEMORY, vast.format, **params)
    assert base_traffic(vast)[1] == 0 and not vast.anchor.exists()

    vast.format(size_mib=GIB // MIB)
    blocks = scatter(vast.connect(), 10)
    for params in ({"size_mib": largest}, {}):
        message = refused(Code.NO_MEMORY, vast.call, "grow", **params)
    assert vast.stats()["size_mib"] == GIB // MIB
    advised = int(message.split()[-1])
    assert vast.call("grow", size_mib=advised) == {"size_mib": advised, "growths": 1}
    vast.close()
    vast.open()
    assert holds(vast.connect(), blocks, 1)


def test_the_scale_benchmark_goes_through_every_operation():
    argv = [sys.executable, SCRIPTS / "bench_scale.py", "--size-tib", "1"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=3 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    operations = {line.split()[1] for line in done.stdout.splitlines()}
    assert {"format", "open", "grow", "close", "destroy"} <= operations
