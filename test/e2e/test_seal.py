# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What makes a seal, and what does not."""

import os
import signal
import time

import pytest

import image
from harness import machine
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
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


CHANGES = {
    "write": lambda disk, fua: disk.write(0, content(0, 2), fua),
    "write_zeroes": lambda disk, fua: disk.run(disk.write_zeroes_command(0, 1, fua)),
    "copy": lambda disk, fua: disk.run(disk.copy_command(0, 64, 1, fua)),
    # The bdev layer splits this one before it makes reads and writes of it.
    "long_copy": lambda disk, fua: disk.run(disk.copy_command(0, 64, 64, fua)),
    "compare_and_write": lambda disk, fua: disk.compare_and_write(
        0, content(0, 1), content(0, 2), fua
    ),
}


def test_nvme_commands_seal_with_fua_and_only_then(volume):
    volume.format()
    disk = volume.connect()
    sealed = {}
    for name, change in CHANGES.items():
        for fua in (True, False):
            disk.write(0, content(0, 1, 128), fua=True)
            change(disk, fua)
            assert disk.read(0) != content(0, 1)
            sealed[name, fua] = volume.stats()["unsealed_blocks"] == 0
    assert sealed == {(name, fua): fua for name, fua in sealed}
    assert volume.stats()["write_through_for"] == ""


def test_read_with_fua_seals_what_it_returns(volume):
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1))
    assert disk.read(0) == content(0, 1)
    assert volume.stats()["unsealed_blocks"] == 1
    assert disk.run(disk.read_command(0, fua=True)) == content(0, 1)
    assert volume.stats()["unsealed_blocks"] == 0


def test_write_cache_cannot_be_turned_off(volume, target):
    """A host that was told of success would stop sending flushes."""
    with target.connect(volume.base) as other:
        other.set_write_cache(False)
    target.unexport(volume.base)
    volume.format()
    disk = volume.connect()
    disk.set_write_cache(True)
    with pytest.raises(NvmeError):
        disk.set_write_cache(False)


def test_writes_wait_once_the_timed_seal_is_long_overdue(tpm, volume):
    volume.format(anchor=tpm.uri(), seal_interval_ms=100, anchor_timeout_ms=600_000)
    disk = volume.connect()
    os.kill(tpm.process.pid, signal.SIGSTOP)
    try:
        disk.write(0, content(0, 1))
        wait_for(lambda: volume.stats()["unsealed_age_ms"] > 5200, "the seal to be overdue")
        write = disk.submit(disk.write_command(1, content(1, 1)))
        with pytest.raises(TimeoutError):
            disk.wait(write, timeout=1)
        assert disk.read(0) == content(0, 1)
    finally:
        os.kill(tpm.process.pid, signal.SIGCONT)
    assert disk.wait(write) == 0
    assert disk.read(0, 2) == content(0, 1, 2)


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
    machine.reboot()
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


@pytest.mark.parametrize(("seal_mode", "empties"), [("journal", False), ("root", True)])
def test_only_a_root_seal_empties_the_queue(volume, seal_mode, empties):
    volume.format(seal_mode=seal_mode, update_rate=0)
    before = volume.stats()
    disk = volume.connect()
    disk.write(0, content(0, 1, 512))
    disk.flush()
    after = volume.stats()
    assert after["seal_counter"] > before["seal_counter"]
    assert after["unsealed_blocks"] == 0
    assert (after["queue_depth"] == 0, after["root"] != before["root"]) == (empties, empties)


def test_seal_rpc_returns_the_counter_and_the_root(volume):
    volume.format()
    disk = volume.connect()
    seals = []
    for version in (1, 2):
        disk.write(0, content(0, version))
        seals.append(volume.seal())
    assert seals[0]["seal_counter"] < seals[1]["seal_counter"]
    assert seals[0]["root"] != seals[1]["root"]
    assert seals[1]["root"] == bytes.fromhex(seals[1]["root"])[:32].hex()
    assert len(seals[1]["root"]) == 64
    assert seals[1] == {field: volume.stats()[field] for field in ("seal_counter", "root")}

    volume.close()
    volume.open()
    assert volume.stats()["root"] == seals[1]["root"]
    assert volume.stats()["seal_counter"] > seals[1]["seal_counter"]
