# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A 4 TiB volume on a sparse file."""

import random
import re
import time
from pathlib import Path

from harness.config import BLOCK, GIB, KIB, MIB, TIB
from harness.volume import Volume
from model import ZEROES, content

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
    (counts,) = volume.target.call("bdev_get_iostat", name=volume.base)["bdevs"]
    return counts["bytes_read"], counts["bytes_written"]


def memory(target):
    """The bytes that are resident, and the private ones that are mapped, touched or not."""
    status = Path(f"/proc/{target.pid}/status").read_text()
    kib = dict(re.findall(r"(\w+):\s*(\d+) kB", status))
    return int(kib["VmRSS"]) * KIB, int(kib["VmData"]) * KIB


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


def test_memory_follows_the_cache_not_the_capacity(folder, start, report):
    used = {}
    for size in (GIB, SIZE):
        target = start()
        volume = volume_of(size, folder, target)
        volume.format()
        disk = volume.connect()
        # At 4 TiB these touch twice the pages that the cache holds.
        blocks = scatter(disk, 300)
        volume.seal()
        assert holds(disk, blocks, 1)
        used[size] = memory(target)
        target.terminate()
    resident, mapped = (
        (large - small) / (SIZE // TIB) / MIB
        for large, small in zip(used[SIZE], used[GIB], strict=True)
    )
    assert resident <= 96
    report(f"4 TiB, nearly empty: {resident:.0f} MiB resident per TiB, of {mapped:.0f} mapped")
