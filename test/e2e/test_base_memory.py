# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Memory that is given to a base only ever holds ciphertext, whichever way the data goes."""

import os

import pytest

import image
from harness.config import MIB, file_key, write_key
from harness.nvme import NvmeError
from harness.paths import BUILD
from harness.volume import Volume
from model import content

SECTOR = 512
SECTORS = 1024
TARGET_OPTIONS = {"env": {"LD_PRELOAD": str(BUILD / "test" / "libspy.so")}}


def sectors(first, version, count):
    return content(first, version, count, SECTOR)


def whole_reads(volume, disk):
    for first in range(0, SECTORS, 8):
        assert disk.read(first, 8) == sectors(first, 1, 8)
    assert disk.read(0, SECTORS) == sectors(0, 1, SECTORS)


def partial_reads(volume, disk):
    for first in range(3, SECTORS - 20, 31):
        assert disk.read(first, 20) == sectors(first, 1, 20)


def partial_writes(volume, disk):
    for first in range(3, SECTORS - 20, 31):
        disk.write(first, sectors(first, 2, first % 20 + 1))


def failed_partial_write(volume, disk):
    """Of the two blocks that it reads, the first is good. Nothing is encrypted over that one."""
    pblock, _ = image.write_and_locate(volume, disk, 8, sectors(8, 2, 8))
    good = image.snapshot(volume.image)
    image.patch(volume.image, {pblock: image.flipped(good[pblock], 1)})
    with pytest.raises(NvmeError):
        disk.write(4, sectors(4, 3, 8))


def partial_zeroes(volume, disk):
    for first in range(3, SECTORS - 20, 31):
        disk.write_zeroes(first, first % 20 + 1)


def scrub(volume, disk):
    assert volume.scrub(compact=True)["verified_blocks"] >= SECTORS // 8


def reencryption(volume, disk):
    key = write_key(volume.key.with_name("next.key"), os.urandom(32))
    volume.target.apply(file_key("next", key))
    volume.call("rekey", key_name="next", reencrypt=True)
    assert volume.await_task("reencrypt")["state"] == "finished"


@pytest.fixture(scope="module")
def volume(shared_target, tmp_path_factory):
    volume = Volume(tmp_path_factory.mktemp("spied"), 64 * MIB)
    volume.attach(shared_target)
    volume.format(block_size=SECTOR)
    return volume


@pytest.mark.parametrize(
    "work",
    [
        whole_reads,
        partial_reads,
        partial_writes,
        failed_partial_write,
        partial_zeroes,
        scrub,
        reencryption,
    ],
)
def test_base_is_given_no_plaintext(volume, work):
    with volume.connect() as disk:
        volume.target.call("spy_report")
        disk.write(0, sectors(0, 1, SECTORS))
        work(volume, disk)
        report = volume.target.call("spy_report")
    assert report.pop("reads") > 0
    assert report == {"plaintext_at_submission": 0, "plaintext_afterwards": 0}
