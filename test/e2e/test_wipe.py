# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What a re-encryption that reports finished has left on the bases."""

import os
import struct

import pytest

import bases
import image
from bases import Stack, assert_untroubled
from envelopes import ENVELOPE, LEAF_BYTES, RECORD_HEAD
from harness.config import BLOCK, MIB
from harness.machine import reboot
from model import content
from test_faults import faulty, inject
from upkeep import add_key, base_counts, format_and_fill, reopened

WORDS = struct.Struct(f"<{BLOCK // 8}Q")
TAG = 16
# The blocks before the journal.
HEADER_AREA = 32


def ciphertext(path):
    """The blocks that look random. Metadata is mostly zeroes, or ends with them."""
    blocks = image.snapshot(path).values()
    return {block for block in blocks if block.count(0) < BLOCK // 32 and any(block[-TAG:])}


def tags(path):
    """The tags of all that looks like an entry: random bytes, and a block number 32 bytes on."""
    found = set()
    for block in (block for at, block in image.snapshot(path).items() if at >= HEADER_AREA):
        for word, pblock in enumerate(WORDS.unpack(block)[4:]):
            if (
                HEADER_AREA <= pblock < 1 << 16
                and len(set(tag := block[8 * word : 8 * word + TAG])) > 10
            ):
                found.add(tag)
    return found


def envelopes(path):
    """The tags of the encrypted leaves and records."""
    found = set()
    for block in (block for at, block in image.snapshot(path).items() if at >= HEADER_AREA):
        for at in (LEAF_BYTES, RECORD_HEAD + int.from_bytes(block[80:84], "little")):
            if len(set(tag := block[at : at + TAG])) > 10 and not any(block[at + ENVELOPE.size :]):
                found.add(tag)
    return found


def reencrypt(volume):
    add_key(volume, "new")
    volume.call("rekey", key_name="new", reencrypt=True)


def test_write_that_fails_during_the_wipe_leaves_no_old_ciphertext(volume, target):
    """The base reports the failure late, so the write holds its blocks when the wipe passes."""
    failing = faulty(target, volume.base)
    latencies = {f"{kind}_{io}_latency": 0 for kind in ("avg", "p99") for io in ("read", "write")}
    target.call("bdev_delay_create", name="slow", base_bdev_name=failing, **latencies)

    def delay_writes(microseconds):
        for kind in ("p99_write", "avg_write")[:: 1 if microseconds else -1]:
            target.call(
                "bdev_delay_update_latency", delay_bdev_name="slow", latency_type=kind,
                latency_us=microseconds,
            )  # fmt: skip

    disk, data = format_and_fill(volume, 1024, size_mib=4, base_bdev_name="slow")
    disk.unmap(8, 1016)
    volume.seal()
    # The lowest free physical blocks now hold old ciphertext, and no pool has others.
    disk = reopened(volume, base_bdev_name="slow")
    old = ciphertext(volume.image)
    assert len(old) == 1024

    delay_writes(2_000_000)
    inject(target, failing, "write", num=1)
    write = disk.submit(disk.write_command(512, content(512, 2)))
    # The update thread answers in order, so the write is allocated before this read has its leaf.
    disk.read(0)
    delay_writes(0)
    reencrypt(volume)
    assert (disk.wait(write), volume.stats()["io_errors"]) == (0, 1)

    assert volume.await_task("reencrypt")["state"] == "finished"
    assert len(old & ciphertext(volume.image)) == 0
    assert disk.read(0, 8) == data[: 8 * BLOCK]


@pytest.mark.parametrize("leaves", ["aes-gcm", "sha-256"])
@pytest.mark.parametrize("two_bases", [False, True])
def test_no_old_tag_is_left(folder, target, two_bases, leaves):
    """They are in spare slots, in the slots of emptied leaves, and in both journals."""
    volume = Stack(folder)
    os.truncate(volume.image, 128 * MIB)
    meta = bases.second_base(volume) if two_bases else volume.image
    volume.attach(target)
    disk, _ = format_and_fill(volume, 960, size_mib=4, leaves=leaves)
    for block in range(0, 960, 16):
        disk.write(block, content(block, 2))
    volume.call("grow", size_mib=64)
    data = content(0, 3, 480)
    for block in range(0, 480, 8):
        disk.write(block, data[block * BLOCK : (block + 8) * BLOCK])
    disk.unmap(480, 480)
    volume.seal()
    old = tags(meta) | envelopes(meta)
    assert len(old) >= 60 + 60 + (960 + 480 if leaves == "sha-256" else 10 + 5)

    reencrypt(volume)
    assert volume.await_task("reencrypt")["state"] == "finished"
    now = tags(meta) | envelopes(meta)
    assert len(now) >= (480 if leaves == "sha-256" else 5)
    assert len(old & now) == 0
    assert reopened(volume, key_name="new").read(0, 960) == data + bytes(len(data))
    assert volume.scrub()["bad_blocks"] == 0
    assert_untroubled(volume)


def test_no_leg_of_a_mirror_keeps_what_the_other_has_lost(folder, start):
    volume = Stack(folder)
    bases.raid(volume, "raid1")
    first, second = volume.image, volume.image.with_name("member.img")
    volume.attach(start())
    disk, _ = format_and_fill(volume, 8, seal_interval_ms=0)
    flushed = image.snapshot(first)
    for block in range(8, 648, 8):
        disk.write(block, content(block, 2, 8))
    volume.target.kill()
    # An idle raid1 reads its first leg, which shows none of those writes.
    image.restore(first, flushed)
    reboot()
    old_data, old_tags = ciphertext(second), envelopes(second)
    assert len(old_data) == 648 and len(old_tags) >= 648 // 8

    volume.attach(start())
    volume.open()
    reencrypt(volume)
    assert volume.await_task("reencrypt")["state"] == "finished"
    assert (len(old_data & ciphertext(second)), len(old_tags & envelopes(second))) == (0, 0)


def test_thin_base_stays_thin(volume):
    format_and_fill(volume, 100)
    written = base_counts(volume)["bytes_written"]
    reencrypt(volume)
    assert volume.await_task("reencrypt")["state"] == "finished"
    assert base_counts(volume)["bytes_written"] - written < 2 * MIB
