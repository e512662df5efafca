# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Closing a volume, and killing its target."""

import random

import pytest

from harness.config import MIB, aio_bdev, sparse_file
from harness.volume import Volume
from model import Load, Model
from recovery import kill_under, recover

KILLS = 4


@pytest.mark.parametrize("write_mode", ["journaled", "write_back"])
@pytest.mark.parametrize("how", ["delete", "sigterm"])
def test_clean_close_keeps_everything(volume, start, how, write_mode):
    volume.format(write_mode=write_mode, update_rate=0)
    model = Model(2048)
    Load(model, volume.connect(), seed=1, flush=0, fua=0).run(500)
    assert volume.stats()["unsealed_blocks"] > 0
    if how == "delete":
        volume.close()
    else:
        volume.target.terminate()
        volume.attach(start())

    volume.open()
    assert volume.stats()["recovered_records"] == 0
    model.verify(volume.connect())


@pytest.mark.parametrize("how", ["delete", "sigterm"])
def test_close_under_load_keeps_every_completed_write(folder, start, how):
    volume = Volume(folder, 64 * MIB, write_mode="write_back")
    volume.attach(start(reactors=2))
    volume.format()
    model = Model(2048)
    load = Load(model, volume.connect(queues=2), seed=1, depth=32, may_fail=True)
    load.start(500)
    if how == "delete":
        volume.target.call("bdev_pac_delete", name=volume.name)
    volume.target.terminate()
    load.abandon()
    recover(volume, start(), model, model.floor)


@pytest.mark.parametrize("seal_mode", ["journal", "root"])
@pytest.mark.parametrize("write_mode", ["journaled", "write_through", "write_back"])
def test_sigkill_under_load(folder, start, write_mode, seal_mode):
    """The load covers the whole volume several times, so kills fall on reused physical blocks."""
    volume = Volume(folder, 64 * MIB, write_mode=write_mode, seal_mode=seal_mode, cache_mib=1)
    rng = random.Random(f"{write_mode} {seal_mode}")
    volume.attach(start(spin=True))
    volume.format(size_mib=4)
    disk = volume.connect(queues=2)
    model = Model(disk.blocks)

    for _ in range(KILLS):
        flushes = rng.choice([0, 1, 5])
        load = Load(model, disk, rng.random(), depth=32, read=10, flush=flushes, fua=flushes)
        load.start(rng.randrange(40, 400))
        kill_under(load, volume)
        disk = recover(volume, start(reactors=rng.choice([1, 1, 2])), model)


@pytest.mark.parametrize("write_mode", ["journaled", "write_through", "write_back"])
def test_sigkill_with_metadata_writes_held_back(volume, folder, start, write_mode):
    """The kernel finishes a dead process's writes, which would hide an early completion."""
    meta = aio_bdev("meta", sparse_file(folder / "meta.img", 64 * MIB))
    target = volume.target
    target.apply(meta)
    target.call("bdev_error_create", base_name="meta")
    volume.params |= {"meta_bdev_name": "meta", "write_mode": write_mode}
    volume.format(meta_bdev_name="EE_meta")
    model = Model(4096)
    load = Load(model, volume.connect(), seed=1, read=0, flush=20, fua=10)
    load.run(50)

    hold = {"io_type": "write", "error_type": "pending", "num": 1 << 30}
    target.call("bdev_error_inject_error", name="EE_meta", **hold)
    load.start_stalled(60, seconds=0.5)
    kill_under(load, volume)
    recover(volume, start(calls=[meta]), model)
