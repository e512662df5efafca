# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_nvme reconnects in silence. No seal may cover writes that the remote disk lost meanwhile."""

from contextlib import suppress

import pytest

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import call
from harness.iostat import iostat
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.process import wait_for
from model import content

SEALED = content(0, 1, 8)
UNSEALED = content(0, 2, 8)
RECONNECT = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
NOTICE = "has reconnected"


def striped(volume):
    bases.raid(volume, "raid0")


def on_remote(folder, start, layer=None):
    volume = Stack(folder)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, **RECONNECT)
    if layer:
        layer(volume)
    volume.attach(start())
    volume.format()
    disk = volume.connect()
    disk.write(0, SEALED, fua=True)
    return volume, remote, disk


@pytest.mark.parametrize("layer", [None, striped])
def test_flush_fails_when_a_restart_has_lost_writes(folder, start, layer):
    volume, remote, disk = on_remote(folder, start, layer)
    flushed = image.snapshot(volume.image)
    disk.write(0, UNSEALED)

    def lose_cache():
        image.restore(volume.image, flushed)

    bases.restart_remote(start, remote, volume.base, volume.image, lose_cache)
    with pytest.raises(NvmeError):
        disk.flush()
    assert volume.stats()["state"] == "failed"

    with suppress(RpcError):
        volume.close()
    volume.open()
    # A client that outlived the loss must not be served the older data.
    with pytest.raises(NvmeError):
        volume.connect().read(0)
    volume.close()
    volume.open(clients_restarted=True)
    assert volume.connect().read(0, 8) == SEALED
    assert_untroubled(volume)
    volume.target.terminate()


def test_read_of_a_write_that_a_restart_has_lost_raises_no_alarm(folder, start):
    volume, remote, disk = on_remote(folder, start)
    flushed = image.snapshot(volume.image)
    disk.write(0, UNSEALED)

    bases.restart_remote(
        start, remote, volume.base, volume.image, lambda: image.restore(volume.image, flushed)
    )
    with pytest.raises(NvmeError):
        disk.read(0, 8)
    wait_for(lambda: volume.stats()["state"] == "failed", "the loss to be noticed")
    assert volume.stats()["integrity_errors"] == 0
    with suppress(RpcError):
        volume.close()
    volume.target.terminate()


def test_mismatch_without_a_restart_is_a_violation(folder, start):
    volume, _, disk = on_remote(folder, start)
    flushed = image.snapshot(volume.image)
    disk.write(0, UNSEALED)
    image.restore(volume.image, flushed)
    with pytest.raises(NvmeError):
        disk.read(0, 8)
    wait_for(lambda: volume.stats()["integrity_errors"] == 1, "the violation")
    volume.target.terminate()


def test_restart_that_loses_nothing_is_no_error(folder, start):
    volume, remote, disk = on_remote(folder, start)
    disk.write(0, UNSEALED)
    bases.restart_remote(start, remote, volume.base, volume.image)
    disk.flush()
    disk.write(8, content(8, 3), fua=True)
    assert_untroubled(volume)
    assert volume.target.log().count(NOTICE) == 1

    volume.close()
    volume.open()
    assert volume.connect().read(0, 9) == UNSEALED + content(8, 3)
    volume.target.terminate()


def test_each_volume_on_a_controller_notices_a_reset(folder, start):
    first, second = Stack(folder), Stack(folder, "second")
    bases.nvme(first, bases.start_remote(start, first))
    target = start()
    first.attach(target)
    target.call("bdev_split_create", base_bdev=bases.NAMESPACE, split_count=2)
    second.below = []
    second.attach(target)
    disks = []
    for part, volume in enumerate((first, second)):
        volume.format(base_bdev_name=f"{bases.NAMESPACE}p{part}")
        disks.append(volume.connect())
        disks[-1].write(0, SEALED, fua=True)

    flushed = image.snapshot(first.image)
    for disk in disks:
        disk.write(0, UNSEALED)
    target.call("bdev_nvme_reset_controller", name=bases.CONTROLLER)
    image.restore(first.image, flushed)
    for volume, disk in zip((first, second), disks, strict=True):
        with pytest.raises(NvmeError):
            disk.flush()
        with suppress(RpcError):
            volume.close()


def test_aborted_read_shows_a_neighbours_reset(folder, target):
    volume = Stack(folder, base_bdev_name="slow")
    latencies = ("avg_read", "p99_read", "avg_write", "p99_write")
    quick = {f"{kind}_latency": 1 for kind in latencies}
    volume.below.append(call("bdev_delay_create", name="slow", base_bdev_name=volume.base, **quick))
    bases.partition(volume)
    volume.attach(target)
    volume.format()
    disk = volume.connect()
    disk.write(8, SEALED, fua=True)
    flushed = image.snapshot(volume.image)
    disk.write(0, UNSEALED)
    image.restore(volume.image, flushed)

    def delay_reads(us):
        for kind in latencies[:2]:
            target.call(
                "bdev_delay_update_latency", delay_bdev_name="slow", latency_type=kind,
                latency_us=us,
            )  # fmt: skip

    def reads():
        return iostat(target, volume.base)["num_read_ops"]

    before = reads()
    delay_reads(600_000_000)
    held = disk.submit(disk.read_command(8))
    wait_for(lambda: reads() > before, "the read to be held")
    delay_reads(1)
    target.connect("slowp1").reset()
    assert disk.wait(held) == 0
    with pytest.raises(NvmeError):
        disk.flush()
    with suppress(RpcError):
        volume.close()


def test_mirror_outlasts_its_remote_leg(folder, start):
    volume, remote, disk = on_remote(folder, start, lambda volume: bases.raid(volume, "raid1"))
    disk.write(0, UNSEALED)
    remote.kill()
    volume.target.call("bdev_nvme_detach_controller", name=bases.CONTROLLER)
    disk.flush()
    assert disk.read(0, 8) == UNSEALED
    assert_untroubled(volume)
