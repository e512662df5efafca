# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A volume's keys, and its encrypted leaves and records, worked out from docs/format.md alone."""

import hashlib
import struct
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pages import LEAF_ENTRIES

ENTRY = struct.Struct("<16s12sIQ")
ENVELOPE = struct.Struct("<16s12sI")
LEAF_BYTES = LEAF_ENTRIES * ENTRY.size
RECORD_HEAD = 88
KEY_TABLE = 3656
TREE, RECORD = 1, 2


class Keys:
    """What a header and a user's key give. Any method raises InvalidTag for the wrong bytes."""

    def __init__(self, header, user_key):
        self.uuid = header[16:32]
        self.format, key_number, leaves = struct.unpack_from("<8xI76xI12xI", header)
        self.encrypts_leaves = leaves == 1
        self._parity = key_number % 2
        if self.format == 1:
            nonce, tag, wrapped = struct.unpack_from("<4x12s16s32s", header, 128)
            self._volume = self._unwrap(user_key, b"wrap", nonce, wrapped + tag)
        else:
            self._volume = self._open_slot(header, user_key)
        nonce, tag, wrapped = struct.unpack_from("<12s16s4x64s", header, 512)
        self._previous = self._unwrap(self._volume, b"kept", nonce, wrapped + tag)[32:]

    @classmethod
    def of(cls, volume, header):
        """With the volume's key file, or with one that a rekey has put beside it."""
        for path in (volume.key, *volume.key.parent.glob("*.key")):
            key = path.read_bytes()
            with suppress(InvalidTag):
                return cls(header, key if len(key) == 32 else bytes.fromhex(key.decode()))
        raise AssertionError("no key file opens the header")

    def block(self, number, entry, stored):
        tag, nonce, generation, _ = entry
        key = self._derive(self._volume_key(generation), b"data", generation)
        return AESGCM(key).decrypt(nonce, stored + tag, self.uuid + struct.pack("<Q", number))

    def entries(self, index, leaf):
        if not self.encrypts_leaves:
            return leaf[:LEAF_BYTES]
        return self._decrypt(TREE, index, leaf, LEAF_BYTES)

    def changes(self, record):
        seq, length = struct.unpack_from("<32xQ40xI", record)
        if self.format == 1:
            return record[RECORD_HEAD:][:length]
        return self._decrypt(RECORD, seq, record[RECORD_HEAD:], length)

    def _open_slot(self, header, user_key):
        """Every slot is tried, whatever the ids say."""
        count, nonce, ephemeral = struct.unpack_from("<I12s32s", header, KEY_TABLE)
        secret = X25519PrivateKey.from_private_bytes(self._derive(user_key, b"slot", 0))
        public = secret.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
        self.key_id = hashlib.sha256(public).hexdigest()[:16]
        shared = secret.exchange(X25519PublicKey.from_public_bytes(ephemeral))
        agreed = HKDF(SHA256(), 32, ephemeral + public, b"agreed" + bytes(8)).derive(shared)
        for tag, wrapped in struct.iter_unpack("16s32s", header[128 : 128 + 48 * count]):
            with suppress(InvalidTag):
                return self._unwrap(agreed, b"wrap", nonce, wrapped + tag)
        raise InvalidTag

    def _volume_key(self, generation):
        return self._volume if generation >> 31 == self._parity else self._previous

    def _derive(self, key, label, number):
        return HKDF(SHA256(), 32, self.uuid, label + struct.pack("<Q", number)).derive(key)

    def _unwrap(self, key, label, nonce, wrapped):
        return AESGCM(self._derive(key, label, 0)).decrypt(nonce, wrapped, self.uuid)

    def _decrypt(self, domain, index, stored, length):
        if length + ENVELOPE.size > len(stored):
            raise InvalidTag
        tag, nonce, generation = ENVELOPE.unpack_from(stored, length)
        secret = self._derive(self._volume_key(generation), b"metadata", 0)
        key = hashlib.sha256(secret + struct.pack("<Q", generation)).digest()
        bound = self.uuid + struct.pack("<QQ", domain, index)
        return AESGCM(key).decrypt(nonce, stored[:length] + tag, bound)
