# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""raid1 has no resync after a crash, so recovery must make its legs agree on what it keeps."""

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import BLOCK, aio_bdev
from harness.machine import reboot
from model import content

SEALED = content(0, 1, 16)
TAIL = content(15, 2)


def test_either_leg_alone_serves_what_recovery_kept(folder, start):
    volume = Stack(folder)
    bases.raid(volume, "raid1")
    legs = [volume.image, volume.image.with_name("member.img")]
    volume.attach(start())
    volume.format()
    disk = volume.connect()
    disk.write(0, SEALED, fua=True)
    flushed = image.snapshot(legs[1])
    pblock, _ = image.write_and_locate(volume, disk, 15, TAIL)
    volume.target.kill()
    # An idle raid1 reads its first leg, so recovery finds the block that the second one has lost.
    image.restore(legs[1], flushed, [pblock])

    reboot()
    volume.attach(start())
    volume.open()
    kept = volume.connect().read(0, 16)
    assert kept == SEALED[: 15 * BLOCK] + TAIL
    volume.seal()
    volume.target.kill()

    anchor = volume.anchor.read_bytes()
    volume.below = [aio_bdev(leg.stem + "_alone", leg) for leg in legs]
    volume.attach(start())
    for leg in legs:
        volume.anchor.write_bytes(anchor)
        volume.open(base_bdev_name=leg.stem + "_alone")
        assert volume.connect().read(0, 16) == kept
        assert_untroubled(volume)
        volume.close()
