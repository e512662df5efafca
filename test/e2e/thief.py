# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What docs/format.md lets someone decrypt who has a user's key and a copy of the metadata."""

import struct
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pages import LEAF_ENTRIES

ENTRY = struct.Struct("<16s12sIQ")
KEY_NUMBER_BIT = 1 << 31


def steal(user_key, kept, base):
    """The plaintext that the base still gives of the first leaf's blocks.

    kept and base are snapshots. The header is kept's, and every block of either is tried as a leaf.
    """
    uuid = kept[0][16:32]

    def derive(key, label, number):
        return AESGCM(HKDF(SHA256(), 32, uuid, label + struct.pack("<Q", number)).derive(key))

    nonce, tag, wrapped = struct.unpack_from("<4x12s16s32s", kept[0], 128)
    volume_key = derive(user_key, b"wrap", 0).decrypt(nonce, wrapped + tag, uuid)
    found = set()
    for leaf in {*kept.values(), *base.values()}:
        entries = ENTRY.iter_unpack(leaf[: LEAF_ENTRIES * ENTRY.size])
        for block, (tag, nonce, generation, pblock) in enumerate(entries):
            if pblock != 0 and pblock in base:
                cipher = derive(volume_key, b"data", generation & ~KEY_NUMBER_BIT)
                with suppress(InvalidTag):
                    bound = uuid + struct.pack("<Q", block)
                    found.add(cipher.decrypt(nonce, base[pblock] + tag, bound))
    return found
