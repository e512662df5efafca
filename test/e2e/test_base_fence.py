# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An earlier owner's late writes must never land on a later owner's data."""

import copy
import fcntl
import os
import shutil
import signal

import pytest

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import aio_bdev, call
from harness.jsonrpc import RpcError
from harness.nvme import Disk
from harness.process import wait_for
from harness.volume import Code
from model import content
from refusal import assert_refused
from takeover import start_on_another_machine

DATA = content(0, 1, 8)


@pytest.fixture
def start_elsewhere(folder, start):
    """Gives a target with another host name and other witnesses, as on another machine."""
    return lambda: start_on_another_machine(start, folder)


def heir_of(volume, target):
    """The volume in another target. A copy of the anchor stands for a lease that has run out."""
    heir = copy.copy(volume)
    heir._disks = []
    heir.anchor = volume.anchor.with_name("heir.anchor")
    shutil.copy(volume.anchor, heir.anchor)
    heir.params = {**volume.params, "anchor": f"file:{heir.anchor}"}
    heir.attach(target)
    return heir


def is_reserved(port, nqn):
    """Whether the namespace turns away another host's flush, as it does its writes."""
    with Disk(port, nqn) as stranger:
        return stranger.wait(stranger.submit(stranger.flush_command())) != 0


def format_with_data(volume, target):
    volume.attach(target)
    volume.format()
    disk = volume.connect()
    disk.write(0, DATA, fua=True)
    return disk


def striped(volume):
    """With a second namespace of the same target."""
    bases.passthru(volume)
    members = ["through", "nvmen2"]
    volume.below.append(
        call("bdev_raid_create", name="raid", raid_level="raid0", strip_size_kb=8,
             base_bdevs=members)
    )  # fmt: skip
    volume.params["base_bdev_name"] = "raid"


@pytest.mark.parametrize("stacked", [False, True])
def test_paused_owner_is_fenced_on_nvme(folder, start, start_elsewhere, stacked):
    volume = Stack(folder)
    images = [volume.image, volume.new_image("second")]
    remote = bases.start_remote(start, volume, aio_bdev("second", images[1]))
    bases.nvme(volume, remote)
    port, nqn = remote.export(volume.base)
    if stacked:
        remote.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "second"})
        striped(volume)
    old, new = start(), start_elsewhere()
    old_disk = format_with_data(volume, old)
    os.kill(old.pid, signal.SIGSTOP)
    late = [old_disk.submit(old_disk.write_command(at, content(at, 2))) for at in range(32)]

    heir = heir_of(volume, new)
    heir.open()
    heir.connect().write(8, content(8, 3, 64), fua=True)
    # Even the heir's close must not let the old owner back in.
    heir.close()
    sealed = [image.snapshot(path) for path in images]
    os.kill(old.pid, signal.SIGCONT)
    statuses = [old_disk.wait(command) for command in late]
    assert [image.snapshot(path) for path in images] == sealed
    assert 0 not in statuses
    old.kill()

    heir.open(base_fenced=True)
    assert heir.connect().read(0, 72) == DATA + content(8, 3, 64)
    assert_untroubled(heir)
    heir.close()
    assert not is_reserved(port, nqn)


def test_reservation_lasts_from_open_to_close(folder, start):
    volume = Stack(folder)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, ctrlr_loss_timeout_sec=-1, reconnect_delay_sec=1)
    namespace = remote.export(volume.base)
    format_with_data(volume, start())
    assert is_reserved(*namespace)

    volume.target.kill()
    volume.attach(start())
    volume.open()
    assert volume.connect().read(0, 8) == DATA

    bases.restart_remote(start, remote, volume.base, volume.image)
    wait_for(lambda: is_reserved(*namespace), "the idle volume to reserve its base again")
    volume.connect().write(8, content(8, 2), fua=True)
    volume.close()
    assert not is_reserved(*namespace)
    volume.target.terminate()


def test_refused_takeover_leaves_the_owner_its_reservation(folder, start, start_elsewhere):
    volume = Stack(folder)
    bases.nvme(volume, bases.start_remote(start, volume))
    bases.second_base(volume)
    disk = format_with_data(volume, start())

    assert_refused(heir_of(volume, start_elsewhere()), Code.UNFENCED, "base_fenced")
    disk.write(0, DATA, fua=True)
    assert_untroubled(volume)
    volume.target.terminate()


def on_file(volume, start):
    pass


def on_nvme_without_reservations(volume, start):
    remote = bases.start_remote(start, volume, transport={"masked_oncs": ["reservs"]})
    bases.nvme(volume, remote)


def on_nvme_partition(volume, start):
    bases.nvme(volume, bases.start_remote(start, volume))
    bases.partition(volume, 1)


@pytest.mark.parametrize("set_up", [on_file, on_nvme_without_reservations, on_nvme_partition])
def test_takeover_of_a_base_that_cannot_be_fenced(folder, start, start_elsewhere, set_up):
    volume = Stack(folder)
    set_up(volume, start)
    format_with_data(volume, start())
    volume.target.kill()

    # A restart on the same machine needs nothing.
    volume.attach(start())
    volume.open()
    volume.target.kill()

    volume.attach(start_elsewhere())
    before = image.snapshot(volume.image), volume.anchor.read_bytes()
    with pytest.raises(RpcError, match="base_fenced") as refusal:
        volume.open()
    assert refusal.value.code == Code.UNFENCED
    assert (image.snapshot(volume.image), volume.anchor.read_bytes()) == before
    volume.open(base_fenced=True)
    assert volume.connect().read(0, 8) == DATA


@pytest.mark.parametrize("set_up", [on_nvme_without_reservations, on_nvme_partition])
def test_paused_owner_on_this_machine_is_not_overtaken(folder, start, set_up):
    """No reservation would stop the writes that it sends when it resumes."""
    volume = Stack(folder)
    set_up(volume, start)
    format_with_data(volume, start())
    heir = heir_of(volume, start())
    os.kill(volume.target.pid, signal.SIGSTOP)
    try:
        assert_refused(heir, Code.IN_USE, bases.NAMESPACE)
    finally:
        volume.target.kill()
    heir.open()
    assert heir.connect().read(0, 8) == DATA


def test_reservation_does_not_stop_an_owner_with_the_same_host_id(folder, start):
    volume = Stack(folder)
    bases.nvme(volume, bases.start_remote(start, volume))
    volume.below += [
        call("probe_fix_host_id"),
        call("bdev_nvme_reset_controller", name=bases.CONTROLLER),
    ]
    format_with_data(volume, start(env=bases.PROBE))
    heir = heir_of(volume, start(env=bases.PROBE))
    assert_refused(heir, Code.IN_USE, bases.NAMESPACE)
    volume.target.kill()
    heir.open()
    assert heir.connect().read(0, 8) == DATA


def test_paused_owner_on_this_machine_needs_a_reservation_to_lose(folder, start):
    volume = Stack(folder)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote)
    namespace = remote.export(volume.base)
    format_with_data(volume, start())
    os.kill(volume.target.pid, signal.SIGSTOP)
    try:
        # The reservation shuts the owner out, so its lock does not count.
        heir = heir_of(volume, start())
        heir.open()
        heir.close()
        heir.open()
        heir.target.kill()

        bases.restart_remote(start, remote, volume.base, volume.image)
        heir.attach(start())
        assert_refused(heir, Code.IN_USE, bases.NAMESPACE)
        assert not is_reserved(*namespace)
    finally:
        volume.target.kill()
    heir.open()
    assert heir.connect().read(0, 8) == DATA


@pytest.mark.parametrize("kind", [bases.aio, bases.uring])
def test_file_is_locked_while_its_volume_is_open(folder, start, kind):
    volume = Stack(folder, assume_durable=True)
    kind(volume)
    bases.passthru(volume)
    format_with_data(volume, start())
    heir = heir_of(volume, start())
    assert_refused(heir, Code.IN_USE, str(volume.image))

    # This is pacctl's lock.
    with volume.image.open("rb") as file:
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        volume.close()
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert_refused(volume, Code.IN_USE, str(volume.image), "pacctl")
    volume.open()


@pytest.mark.parametrize("remote", [False, True])
def test_partitions_serve_volumes_in_different_targets(folder, start, remote):
    first, second = Stack(folder), Stack(folder, "second")
    if remote:
        bases.nvme(first, bases.start_remote(start, first))
    whole = first.params["base_bdev_name"]
    first.below.append(call("bdev_split_create", base_bdev=whole, split_count=2))
    second.below = first.below
    disks = []
    for part, volume in enumerate((first, second)):
        volume.params["base_bdev_name"] = f"{whole}p{part}"
        disks.append(format_with_data(volume, start()))
    for disk in disks:
        disk.write(8, content(8, 2), fua=True)

    if not remote:
        second.close()
        first.below = []
        assert_refused(heir_of(first, second.target), Code.IN_USE, str(first.image))
