# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What docs/format.md lets someone decrypt who has a user's key and a copy of the metadata."""

from contextlib import suppress

from cryptography.exceptions import InvalidTag

from envelopes import ENTRY, Keys


def steal(user_key, kept, base):
    """The plaintext that the base still gives of the first leaf's blocks.

    kept and base are snapshots. The header is kept's, and every block of either is tried as a leaf.
    """
    keys, found = Keys(kept[0], user_key), set()
    for leaf in {*kept.values(), *base.values()}:
        with suppress(InvalidTag):
            for block, entry in enumerate(ENTRY.iter_unpack(keys.entries(0, leaf))):
                if entry[-1] != 0 and entry[-1] in base:
                    with suppress(InvalidTag):
                        found.add(keys.block(block, entry, base[entry[-1]]))
    return found
