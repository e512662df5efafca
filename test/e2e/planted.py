# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Metadata that makes another module create bdevs, as the blocks of an image."""

import struct
import uuid
import zlib

import image
from harness import config
from harness.config import BLOCK, KIB, MIB, call

SIZE = 64 * MIB
# A raid's superblock names its members by uuid. An NVMe disk chooses its own.
DISK_UUID = "5e1ec7ed-0000-4000-8000-000000000001"
PARTITION_TYPE = uuid.UUID("6527994e-2c5a-4eec-9613-8f5944074e8b")


def disk(name, path, disk_uuid=DISK_UUID):
    return call("bdev_aio_create", name=name, filename=str(path), block_size=BLOCK, uuid=disk_uuid)


def make_store(base, name="store"):
    return call("bdev_lvol_create_lvstore", bdev_name=base, lvs_name=name, cluster_sz=64 * KIB)


def make_lvol(store, name, mib=16):
    return call("bdev_lvol_create", lvs_name=store, lvol_name=name, size_in_mib=mib)


def make_raid(name, *members, superblock=True):
    shape = {"raid_level": "raid0", "strip_size_kb": 64, "superblock": superblock}
    return call("bdev_raid_create", name=name, base_bdevs=list(members), **shape)


def written_by(target, folder, *calls, size=SIZE, disk_uuid=DISK_UUID):
    """What the calls leave on a blank disk named scratch. The target ends."""
    path = config.sparse_file(folder / "scratch.img", size)
    target.apply(disk("scratch", path, disk_uuid), *calls)
    target.terminate()
    return image.snapshot(path)


def crc32c(data, crc=0xFFFFFFFF):
    """Without the last inversion, which raid leaves out."""
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


def renamed(blocks, old, new):
    """A store with another name of the same length, which need not be one that a call can give."""
    (at,) = (at for at, block in blocks.items() if b"name" + old in block)
    page = blocks[at][:-4].replace(b"name" + old, b"name" + new)
    return blocks | {at: page + struct.pack("<I", crc32c(page) ^ 0xFFFFFFFF)}


def mirror(name, raid_uuid, members, sequence=1, missing=()):
    """The superblock of a raid1 of 8 MiB. members holds their uuids, and missing those it lost."""
    offset, size = MIB // BLOCK, 8 * MIB // BLOCK
    slots = b"".join(
        struct.pack(
            "<16sQQIIB23x",
            uuid.UUID(member).bytes,
            offset,
            size,
            int(member not in missing),
            0,
            slot,
        )
        for slot, member in enumerate(members)
    )

    def superblock(crc):
        head = (b"SPDKRAID", 1, 0, 256 + len(slots), crc, uuid.UUID(raid_uuid).bytes, name.encode())
        shape = (size, BLOCK, 1, 0, 0, sequence, len(members), len(members))
        return struct.pack("<8sHHII4x16s64sQ4IQB118xB", *head, *shape) + slots

    return {0: superblock(crc32c(superblock(0), 0)).ljust(BLOCK, b"\0")}


def gpt(blocks):
    """One partition, of the type that SPDK makes a bdev of."""
    guid = uuid.uuid4().bytes_le
    entries = struct.pack("<16s16sQQ", PARTITION_TYPE.bytes_le, guid, 256, 511).ljust(BLOCK, b"\0")
    mbr = bytes(446) + struct.pack("<4xB3xII", 0xEE, 1, blocks - 1).ljust(64, b"\0") + b"\x55\xaa"

    def header(crc):
        extent = (1, blocks - 1, 3, blocks - 3)
        table = (2, BLOCK // 128, 128, zlib.crc32(entries))
        return struct.pack("<8sIII4x4Q16sQ3I", b"EFI PART", 1 << 16, 92, crc, *extent, guid, *table)

    parts = (mbr, header(zlib.crc32(header(0))), entries)
    return {at: part.ljust(BLOCK, b"\0") for at, part in enumerate(parts)}
