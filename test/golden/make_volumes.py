# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Add the golden volumes that are missing from this folder. It never changes one that is there.

Usage: make golden

A release that can write something new adds a recipe here. test/e2e/test_golden.py opens them all.
The volumes whose names lack the prefix 2- have format 1, which only 1.0.0 could make.
"""

import hashlib
import json
import lzma
import os
import shutil
import tempfile
from pathlib import Path

from harness import config
from harness.config import MIB
from harness.machine import own_runtime_dir
from harness.process import wait_for
from harness.target import Target
from pacctl import Offline, result

HERE = Path(__file__).resolve().parent
SIZE_MIB = 2
KEY = hashlib.sha256(b"bdev_pac: a public key for tests").digest()
NEW_KEY = hashlib.sha256(b"bdev_pac: and the one it becomes").digest()


class Golden(Offline):
    """Remembers what it should hold. Ciphertext does not compress, so it gets few blocks."""

    def __init__(self, folder, target, name, **params):
        super().__init__(folder, 8 * MIB, name, seal_interval_ms=0)
        self.key.write_bytes(KEY)
        self.attach(target)
        self.bases = {"base": self.image}
        if params.pop("two_bases", False):
            self.bases["meta"] = config.sparse_file(folder / "meta.img", 2 * MIB)
            target.apply(config.aio_bdev("meta", self.bases["meta"]))
            self.params["meta_bdev_name"] = "meta"
        self.format(size_mib=SIZE_MIB, **params)
        self.data = bytearray(SIZE_MIB * MIB)
        self.unclean = False
        # Runs once it is closed, to add files to its folder.
        self.afterwards = lambda saved: None

    def put(self, offset):
        """Write one of the clients' blocks."""
        disk = self.connect()
        text = f"{self.name} at {offset}\n".encode()
        block = (text * disk.block_size)[: disk.block_size]
        disk.write(offset // disk.block_size, block)
        self.data[offset : offset + len(block)] = block
        return disk

    def save(self, folder):
        stats = self.stats()
        assert stats["state"] == "online"
        if self.unclean:
            self.target.kill()
        else:
            self.close()
            self.target.terminate()
        folder.mkdir()
        self.afterwards(folder)
        for role, path in self.bases.items():
            (folder / f"{role}.xz").write_bytes(lzma.compress(path.read_bytes()))
        shutil.copyfile(self.anchor, folder / "anchor")
        (folder / "key").write_text(self.key.read_bytes().hex() + "\n")
        fields = ("uuid", "size_mib", "block_size", "cipher", "tree", "arity", "growths", "leaves")
        expected = {
            "header": {field: stats[field] for field in fields},
            "unclean": self.unclean,
            "sha256": hashlib.sha256(self.data).hexdigest(),
        }
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def plain(volume):
    """One block, in the fourth leaf."""
    volume.put(300 * 4096)


def small_blocks(volume):
    volume.put(300 * 4096 + 7 * 512)


def unclean(volume):
    """A block in the tree, one in a sealed record, and one in a record that is not sealed."""
    volume.put(0)
    volume.seal()
    volume.put(MIB).flush()
    volume.put(SIZE_MIB * MIB - 4096)
    volume.unclean = True


def grown(volume):
    """So far that the tree gains a level."""
    plain(volume)
    os.truncate(volume.image, 40 * MIB)
    volume.target.call("bdev_aio_rescan", name=volume.base)
    volume.disconnect()
    volume.target.call("bdev_pac_grow", name=volume.name, size_mib=26)
    volume.data += bytes((26 - SIZE_MIB) * MIB)
    volume.put(25 * MIB)


def replace_key(volume):
    volume.key = config.write_key(volume.key.with_name("new.key"), NEW_KEY)
    volume.target.apply(config.file_key("new", volume.key))
    volume.params["key_name"] = "new"


def rekeyed(volume, reencrypt=False):
    plain(volume)
    replace_key(volume)
    volume.target.call("bdev_pac_rekey", name=volume.name, key_name="new", reencrypt=reencrypt)


def reencrypted(volume):
    rekeyed(volume, reencrypt=True)
    wait_for(lambda: volume.stats()["reencrypt"]["state"] == "finished", "the re-encryption")


def several_keys(volume):
    """It is saved with the second one."""
    plain(volume)
    replace_key(volume)
    volume.call("add_key", key_name="new")


def upgraded(volume):
    """It takes the place of a volume of format 1 that has the same size."""
    old = HERE / "balanced-aes-256-gcm"
    volume.close()
    volume.detach()
    volume.image.write_bytes(lzma.decompress((old / "base.xz").read_bytes()))
    shutil.copyfile(old / "anchor", volume.anchor)
    volume.key.write_bytes(bytes.fromhex((old / "key").read_text()))
    volume.do("upgrade")
    volume.data = bytearray(volume.contents())
    volume.attach(volume.target)
    volume.open()
    volume.put(0)


def clone(volume):
    """One block is inherited, and one is its own."""
    plain(volume)
    volume.close()
    volume.detach()
    snapshot, key = f"file:{volume.folder}/snapshot", volume.key
    volume.do("snapshot", "--snapshot-anchor", snapshot)
    replace_key(volume)
    volume.anchor.unlink()
    names = ["-b", volume.image, "-k", key, "-a", volume.params["anchor"]]
    result("clone", *names, "--snapshot-anchor", snapshot, "--new-key-file", volume.key)
    volume.target.apply(config.aio_bdev(volume.base, volume.image))
    volume.open()
    volume.put(0)


def snapshot(volume):
    """Its base is the snapshot's too."""
    plain(volume)
    volume.afterwards = lambda saved: volume.do(
        "snapshot", "--snapshot-anchor", f"file:{saved}/snapshot-anchor"
    )


def backups(volume):
    """A full backup of the running volume, and a layer on top of it that holds the last state."""
    vault = volume.folder / "vault"
    plain(volume)
    words = ["backup", volume.name, "--socket", volume.target.socket, "-k", volume.key]
    result(*words, "--to", vault, "--snapshot-anchor", f"file:{volume.folder}/first")
    volume.put(0)
    result(*words, "--to", vault, "--snapshot-anchor", f"file:{volume.folder}/second")

    def save(saved):
        shutil.copyfile(volume.folder / "second", saved / "backup-anchor")
        for layer in vault.iterdir():
            (saved / f"layer-{layer.name}.xz").write_bytes(lzma.compress(layer.read_bytes()))

    volume.afterwards = save


RECIPES = {
    **{
        f"{tree}-{cipher}": (plain, {"tree": tree, "cipher": cipher})
        for tree in ("balanced", "dmt")
        for cipher in ("aes-256-gcm", "aes-128-gcm", "none")
    },
    "balanced-sha-256-leaves": (plain, {"leaves": "sha-256"}),
    "dmt-aes-gcm-leaves": (plain, {"tree": "dmt", "leaves": "aes-gcm"}),
    "binary": (plain, {"arity": 2}),
    "two-bases": (plain, {"two_bases": True}),
    "512-byte-blocks": (small_blocks, {"block_size": 512}),
    "unclean": (unclean, {}),
    "grown": (grown, {"arity": 64}),
    "rekeyed": (rekeyed, {}),
    "reencrypted": (reencrypted, {}),
    "several-keys": (several_keys, {}),
    "upgraded": (upgraded, {}),
    "clone": (clone, {}),
    "snapshot": (snapshot, {}),
    "backups": (backups, {}),
}


def main():
    for kind, (recipe, params) in RECIPES.items():
        name = f"2-{kind}"
        if (HERE / name).exists():
            continue
        with tempfile.TemporaryDirectory() as folder, own_runtime_dir(), Target() as target:
            volume = Golden(Path(folder), target, name, **params)
            recipe(volume)
            volume.save(HERE / name)
            volume.disconnect()
        print(f"made {name}")


if __name__ == "__main__":
    main()
