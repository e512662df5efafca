# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Which blocks a base that lies has cost."""


def read_each(disk, blocks):
    """Each block's data, or None where the read failed."""
    commands = {block: disk.submit(disk.read_command(block)) for block in blocks}
    return {at: None if disk.wait(read) else bytes(read.data) for at, read in commands.items()}


def failed_blocks(disk, expected):
    found = read_each(disk, expected)
    wrong = [block for block, data in found.items() if data not in (None, expected[block])]
    assert not wrong, "a read succeeded with wrong data"
    return {block for block, data in found.items() if data is None}
