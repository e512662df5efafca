# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An honest base: the right bytes come back, and no alarm is raised."""

import pytest

from bases import assert_untroubled
from harness.config import BLOCK, KIB, MIB, malloc_bdev
from harness.nvme import NvmeError
from harness.process import wait_for
from harness.volume import Volume
from model import ZEROES, Load, Model, content


@pytest.mark.parametrize("size_mib", [1, 7, 33])
def test_size_is_exact(volume, size_mib):
    volume.format(size_mib=size_mib)
    disk = volume.connect()
    assert (disk.blocks * disk.block_size, disk.block_size) == (size_mib * MIB, BLOCK)
    last = disk.blocks - 1
    disk.write(last, content(last, 1))
    with pytest.raises(NvmeError):
        disk.write(last, content(last, 2, count=2))

    volume.close()
    volume.open()
    disk = volume.connect()
    assert disk.blocks == last + 1
    assert disk.read(last - 1, 2) == content(last - 1, ZEROES) + content(last, 1)


def test_new_volume_reads_as_zeroes_whatever_the_base_held(volume):
    volume.image.write_bytes(b"\xa5" * (64 * MIB))
    volume.format(size_mib=8, force=True)
    disk = volume.connect()
    assert disk.has_write_cache
    assert not any(disk.read(0, disk.blocks))


@pytest.mark.parametrize("operation", ["unmap", "write_zeroes"])
def test_zeroing_clears_its_range_and_no_more(volume, operation):
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1, 500))
    volume.seal()
    disk.write(500, content(500, 1, 500))
    getattr(disk, operation)(3, 990)
    disk.write(400, content(400, 2))

    expected = bytearray(content(0, 1, 3) + content(3, ZEROES, 990) + content(993, 1, 7))
    expected[400 * BLOCK : 401 * BLOCK] = content(400, 2)
    assert disk.read(0, 1000) == expected
    volume.close()
    volume.open()
    assert volume.connect().read(0, 1000) == expected


@pytest.mark.parametrize("unit", [4097, 1023, 513])
def test_buffers_may_break_anywhere(folder, start, unit):
    """The transport cuts each command's data into iovecs of its I/O unit."""
    largest = 64 * KIB if unit > BLOCK else 8 * KIB
    target = start(transport={"io_unit_size": unit, "max_io_size": largest})
    for name, base in (("aligned", "aligned_base"), ("unaligned", "memory")):
        volume = Volume(folder, 64 * MIB, name, base_bdev_name=base)
        volume.attach(target)
        if base == "memory":
            target.apply(malloc_bdev(base, 64 * MIB))
        volume.format()
        model, disk = Model(256), volume.connect()
        Load(model, disk, seed=unit).run(400)
        model.verify(disk)
        assert_untroubled(volume)
        volume.close()


def test_requests_of_several_mebibytes(folder, start):
    volume = Volume(folder, 64 * MIB)
    volume.attach(start(transport={"max_io_size": 2 * MIB, "io_unit_size": 128 * KIB}))
    volume.format()
    disk = volume.connect()
    assert disk.max_blocks * BLOCK == 2 * MIB
    disk.write(5, content(5, 1, 2047))
    assert disk.read(4, 2049) == content(4, ZEROES) + content(5, 1, 2047) + content(2052, ZEROES)


@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
@pytest.mark.parametrize("reactors", [1, 2])
def test_overlapping_io_raises_no_alarm(folder, start, reactors, write_mode):
    """The volume is small and full, so physical blocks are reused under reads in flight."""
    volume = Volume(folder, 64 * MIB, write_mode=write_mode)
    volume.attach(start(reactors=reactors, spin=True))
    volume.format(size_mib=1)
    model, disk = Model(64), volume.connect(queues=4)
    disk.write(64, content(64, 1, disk.blocks - 64))
    Load(model, disk, seed=reactors, depth=48, read=60).run(3000)
    model.verify(disk)
    assert disk.read(64, disk.blocks - 64) == content(64, 1, disk.blocks - 64)
    assert_untroubled(volume)

    groups = volume.target.call("nvmf_get_stats")["poll_groups"]
    assert sum(group["current_io_qpairs"] > 0 for group in groups) == reactors


@pytest.mark.parametrize("reactors", [1, 2])
def test_reset_under_load(folder, start, reactors):
    volume = Volume(folder, 64 * MIB)
    target = start(reactors=reactors)
    volume.attach(target)
    volume.format()
    model = Model(1024)
    for resets in range(1, 5):
        disk = volume.connect(queues=2)
        Load(model, disk, seed=resets, depth=32).start(300)
        disk.reset()
        wait_for(
            lambda done=resets: target.log().count("Resetting bdev done with success") == done,
            "the bdev's reset to succeed",
        )
        model.verify(volume.connect())
    assert_untroubled(volume)


def test_volumes_in_one_target_are_independent(folder, target):
    volumes = [Volume(folder, 64 * MIB, f"pac{index}") for index in range(3)]
    for version, volume in enumerate(volumes, 1):
        volume.attach(target)
        volume.format()
        volume.connect().write(0, content(0, version, 40))
    listed = target.call("bdev_pac_get_stats")
    assert sorted(stats["name"] for stats in listed) == ["pac0", "pac1", "pac2"]

    volumes[1].close()
    assert volumes[0].connect().read(0, 40) == content(0, 1, 40)
    assert volumes[2].connect().read(0, 40) == content(0, 3, 40)


def test_read_only_refuses_every_change(volume):
    volume.format()
    volume.connect().write(0, content(0, 1))
    volume.close()
    volume.open(read_only=True)
    disk = volume.connect()
    for command in (disk.write_command(0, content(0, 2)), disk.write_zeroes_command(0, 1)):
        assert disk.wait(disk.submit(command)) != 0
    disk.wait(disk.submit(disk.unmap_command(0, 1)))
    assert disk.read(0) == content(0, 1)
