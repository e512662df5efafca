# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What each cipher hides from the base."""

import pytest

import image
from harness.config import MIB
from model import MARKER, content
from variants import lodger


@pytest.mark.parametrize("cipher", ["aes-256-gcm", "aes-128-gcm", "none"])
def test_only_cipher_none_leaves_plaintext_and_all_notice_a_change(shared_target, cipher):
    with lodger(shared_target, 32 * MIB) as volume:
        volume.format(cipher=cipher)
        disk = volume.connect()
        pblock, _ = image.write_and_locate(volume, disk, 3, content(3, 1))
        volume.seal()
        blocks = image.snapshot(volume.image)
        readable = {at: block for at, block in blocks.items() if MARKER in block}
        assert readable == ({pblock: content(3, 1)} if cipher == "none" else {})

        image.patch(volume.image, {pblock: content(3, 2)})
        assert disk.wait(disk.submit(disk.read_command(3))) != 0
        assert volume.stats()["integrity_errors"] == 1
