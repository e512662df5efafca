# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What earlier releases made. Every later release must pass this, with both unchanged."""

import hashlib
import json
import lzma
import shutil
from pathlib import Path

import pytest

from harness import config
from model import content
from pacctl import Offline, result
from stores import Store, describe, run

GOLDEN = Path(__file__).resolve().parent.parent / "golden"
NAMES = sorted(path.parent.name for path in GOLDEN.glob("*/expected.json"))
FORMAT_1 = [name for name in NAMES if not name.startswith("2-")]


def unpack(name, folder):
    source, volume = GOLDEN / name, Offline(folder, name=name)
    volume.image.write_bytes(lzma.decompress((source / "base.xz").read_bytes()))
    volume.anchor.write_bytes((source / "anchor").read_bytes())
    volume.key.write_bytes((source / "key").read_bytes())
    if (source / "meta.xz").exists():
        volume.add_meta().write_bytes(lzma.decompress((source / "meta.xz").read_bytes()))
    return volume, json.loads((source / "expected.json").read_text())


def test_none_is_missing():
    assert len(FORMAT_1) == 13 and len(NAMES) >= 33


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_whole_and_takes_writes(folder, shared_target, name):
    volume, expected = unpack(name, folder)
    found = volume.do("verify")
    assert found.items() >= expected["header"].items()
    assert (found["recovered_records"] > 0) == expected["unclean"]
    data = volume.contents()
    assert hashlib.sha256(data).hexdigest() == expected["sha256"]

    if meta := volume.more[1:]:
        shared_target.apply(config.aio_bdev("meta", *meta))
        volume.params["meta_bdev_name"] = "meta"
    volume.attach(shared_target)
    volume.open()
    disk = volume.connect()
    assert disk.read(0, len(data) // disk.block_size) == data
    written = content(0, 1)
    disk.write(0, written)
    volume.close()
    volume.detach()
    if meta:
        shared_target.call("bdev_aio_delete", name="meta")

    volume.do("verify")
    assert volume.contents() == written + data[len(written) :]


def test_a_snapshot_is_read_and_cloned(folder):
    volume, expected = unpack("2-snapshot", folder)
    snapshot = f"file:{shutil.copy(GOLDEN / '2-snapshot/snapshot-anchor', folder)}"
    data = volume.contents(anchor=snapshot)
    assert hashlib.sha256(data).hexdigest() == expected["sha256"]
    volume.anchor.unlink()
    result("keygen", folder / "new.key")
    volume.do("clone", "--snapshot-anchor", snapshot, "--new-key-file", folder / "new.key")
    volume.key = folder / "new.key"
    assert volume.contents() == data


def test_a_chain_of_backups_is_restored(folder):
    volume, expected = unpack("2-backups", folder)
    (vault := folder / "vault").mkdir()
    for path in (GOLDEN / "2-backups").glob("layer-*"):
        (vault / path.stem.removeprefix("layer-")).write_bytes(lzma.decompress(path.read_bytes()))
    assert len(list(vault.iterdir())) == 2
    volume.image.unlink()
    volume.anchor.unlink()
    anchor = shutil.copy(GOLDEN / "2-backups/backup-anchor", folder)
    volume.do("restore", "--from", vault, "--snapshot-anchor", f"file:{anchor}")
    assert hashlib.sha256(volume.contents()).hexdigest() == expected["sha256"]


@pytest.mark.parametrize("tree", ["dmt", "balanced"])
def test_a_pacfs_store_opens_whole_and_takes_writes(folder, tree):
    source, store = GOLDEN / f"pacfs-{tree}", Store(folder)
    expected = json.loads((source / "files.json").read_text())
    run("tar", "-xf", source / "store.tar.xz", "-C", folder)
    for path in (store.key, store.anchor):
        shutil.copyfile(source / path.name, path)
    store.do("verify")
    with store.mount():
        assert describe(store.path) == expected
        assert store.status().items() >= {"tree": tree, "files": len(expected)}.items()
        with open(store.path / "splayed", "ab") as file:
            file.write(b"more")
    with store.mount():
        assert (store.path / "splayed").read_bytes().endswith(b"coldmore")
    store.do("verify")
