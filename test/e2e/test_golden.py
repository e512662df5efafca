# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Volumes that earlier releases made. Every later release must pass this, with both unchanged."""

import hashlib
import json
import lzma
from pathlib import Path

import pytest

from harness import config
from model import content
from pacctl import Offline

GOLDEN = Path(__file__).resolve().parent.parent / "golden"
NAMES = sorted(path.parent.name for path in GOLDEN.glob("*/expected.json"))


def unpack(name, folder):
    source, volume = GOLDEN / name, Offline(folder, name=name)
    volume.image.write_bytes(lzma.decompress((source / "base.xz").read_bytes()))
    volume.anchor.write_bytes((source / "anchor").read_bytes())
    volume.key.write_bytes((source / "key").read_bytes())
    if (source / "meta.xz").exists():
        volume.add_meta().write_bytes(lzma.decompress((source / "meta.xz").read_bytes()))
    return volume, json.loads((source / "expected.json").read_text())


def test_none_is_missing():
    assert len(NAMES) >= 13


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
