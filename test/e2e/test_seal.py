# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What makes a seal, and what does not."""

import time

import pytest

import image
from harness.jsonrpc import RpcError
from harness.process import wait_for
from harness.volume import Code
from model import content

SEALS = {
    "flush": ({}, lambda volume, disk, data: (disk.write(0, data), disk.flush())),
    "root_flush": (
        {"seal_mode": "root"},
        lambda volume, disk, data: (disk.write(0, data), disk.flush()),
    ),
    "fua": ({}, lambda volume, disk, data: disk.write(0, data, fua=True)),
    "write_back_fua": (
        {"write_mode": "write_back"},
        lambda volume, disk, data: disk.write(0, data, fua=True),
    ),
    "write_through": (
        {"write_mode": "write_through"},
        lambda volume, disk, data: disk.write(0, data),
    ),
    "rpc": ({}, lambda volume, disk, data: (disk.write(0, data), volume.seal())),
    "timer": (
        {"seal_interval_ms": 100},
        lambda volume, disk, data: (
            disk.write(0, data),
            wait_for(lambda: volume.stats()["unsealed_blocks"] == 0, "a timed seal"),
        ),
    ),
}


@pytest.mark.parametrize("how", SEALS)
def test_sealed_write_cannot_be_taken_back(volume, start, how):
    params, write_and_seal = SEALS[how]
    volume.format(**params)
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    old = image.snapshot(volume.image)
    write_and_seal(volume, disk, content(0, 2))
    volume.target.kill()

    new = image.snapshot(volume.image)
    image.restore(volume.image, old)
    volume.attach(start())
    with pytest.raises(RpcError) as refusal:
        volume.open()
    assert refusal.value.code == Code.ROLLBACK

    image.restore(volume.image, new)
    volume.open()
    assert volume.connect().read(0) == content(0, 2)


def test_plain_write_is_not_sealed(volume, start):
    """Losing it is what a power loss does, so it must raise no alarm."""
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    old, anchor = image.snapshot(volume.image), volume.anchor.read_bytes()
    disk.write(0, content(0, 2))
    assert volume.stats()["unsealed_blocks"] == 1
    wait_for(lambda: volume.stats()["unsealed_age_ms"] >= 20, "the write to age")
    volume.target.kill()
    assert volume.anchor.read_bytes() == anchor

    image.restore(volume.image, old)
    volume.attach(start())
    volume.open()
    assert volume.connect().read(0) == content(0, 1)


@pytest.mark.parametrize("seal_mode", ["journal", "root"])
def test_idle_volume_writes_nothing(volume, seal_mode):
    volume.format(seal_interval_ms=20, seal_mode=seal_mode)
    disk = volume.connect()
    disk.write(0, content(0, 1))
    disk.flush()

    def footprint():
        stats = volume.stats()
        return stats["seal_counter"], stats["meta_bytes_written"], volume.anchor.read_bytes()

    before = footprint()
    for _ in range(10):
        disk.flush()
        assert disk.read(0) == content(0, 1)
        time.sleep(0.04)
    assert footprint() == before


@pytest.mark.parametrize(("seal_mode", "drains"), [("journal", False), ("root", True)])
def test_only_a_root_seal_drains_the_queue(volume, seal_mode, drains):
    volume.format(seal_mode=seal_mode, update_rate=0)
    before = volume.stats()
    disk = volume.connect()
    disk.write(0, content(0, 1, 512))
    disk.flush()
    after = volume.stats()
    assert after["seal_counter"] > before["seal_counter"]
    assert after["unsealed_blocks"] == 0
    assert (after["queue_depth"] == 0, after["root"] != before["root"]) == (drains, drains)


def test_seal_rpc_returns_the_counter_and_the_root(volume):
    volume.format()
    disk = volume.connect()
    seals = []
    for version in (1, 2):
        disk.write(0, content(0, version))
        seals.append(volume.seal())
    assert seals[0]["seal_counter"] < seals[1]["seal_counter"]
    assert seals[0]["root"] != seals[1]["root"]
    assert len(bytes.fromhex(seals[1]["root"])) == 32
    assert seals[1] == {field: volume.stats()[field] for field in ("seal_counter", "root")}

    volume.close()
    volume.open()
    assert volume.stats()["root"] == seals[1]["root"]
    assert volume.stats()["seal_counter"] > seals[1]["seal_counter"]
