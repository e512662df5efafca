# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A base never answers a command, until a reset aborts it. Nothing may wait for it for good."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import BLOCK, call
from harness.iostat import iostat
from harness.nvme import NvmeError
from harness.process import wait_for
from model import content
from test_base_forgetful import RECONNECT_FOR_EVER, SLOW_DISCONNECT
from test_faults import inject
from upkeep import format_and_fill, reopened, send

DATA, META = "EE_pac_base", "EE_pac_meta"
NEW = content(0, 2)


@pytest.fixture
def volume(folder, start):
    """Open, on two bases that can lose commands. No tree page is cached yet."""
    volume = Stack(folder)
    bases.second_base(volume)
    volume.below += [call("bdev_error_create", base_name=name[3:]) for name in (DATA, META)]
    volume.params.update(base_bdev_name=DATA, meta_bdev_name=META)
    volume.attach(start(reactors=2))
    _, volume.sealed = format_and_fill(volume, 8)
    reopened(volume)
    for name in (DATA, META):
        volume.target.call("bdev_set_qd_sampling_period", name=name, period=1000)
    yield volume
    volume.disconnect()


def queue_depth(target, base):
    return iostat(target, base)["queue_depth"]


def lose(volume, base, io_type, num=1):
    """Returns the connection, and its command that now waits for the lost one."""
    disk = volume.connect()
    inject(volume.target, base, io_type, "pending", num)
    command = disk.read_command(0) if io_type == "read" else disk.write_command(0, NEW, fua=True)
    disk.submit(command)
    wait_for(lambda: queue_depth(volume.target, base), "the command to be lost")
    return disk, command


def resets(volume, base):
    return volume.target.log().count(f"resetting base '{base}'")


@pytest.mark.parametrize("io_type", ["read", "write", "flush"])
@pytest.mark.parametrize("base", [DATA, META])
def test_reset_reaches_the_base_that_has_lost_a_command(volume, base, io_type):
    disk, _ = lose(volume, base, io_type)
    disk.reset()
    wait_for(lambda: not queue_depth(volume.target, base), "the command to end")
    disk = volume.connect()
    assert disk.read(0, 8) in (volume.sealed, NEW + volume.sealed[BLOCK:])
    disk.write(0, content(0, 3), fua=True)
    assert_untroubled(volume)
    assert f"resetting base '{base}'" in volume.target.log()
    assert "has not answered" not in volume.target.log(), "it was not the host's reset"
    assert reopened(volume).read(0) == content(0, 3)


def test_reset_reaches_a_command_that_no_client_waits_for(volume):
    disk = volume.connect()
    disk.write(0, NEW)
    inject(volume.target, META, "flush", "pending", 1)
    seal = send(volume.target, "seal", name=volume.name)
    wait_for(lambda: queue_depth(volume.target, META), "the flush to be lost")
    disk.reset()
    seal.result()
    assert "has not answered" not in volume.target.log()
    assert volume.stats()["unsealed_blocks"] == 0


def test_reset_spares_bases_that_have_answered_everything(volume):
    disk = volume.connect()
    disk.write(0, NEW)
    disk.reset()
    volume.connect().flush()
    assert (resets(volume, DATA), resets(volume, META)) == (0, 0)


def test_a_command_that_is_lost_twice_fails(volume):
    disk, _ = lose(volume, DATA, "read", 2)
    disk.reset()
    wait_for(lambda: not queue_depth(volume.target, DATA), "the read to end")
    assert "unanswered commands then fail" in volume.target.log()
    assert volume.connect().read(0, 8) == volume.sealed


def test_no_seal_covers_a_write_that_the_reset_has_cost(volume):
    flushed, anchor = image.snapshot(volume.image), volume.anchor.read_bytes()
    volume.connect().write(4, content(4, 2))
    disk, _ = lose(volume, DATA, "read")
    image.restore(volume.image, flushed)
    disk.reset()
    wait_for(lambda: volume.stats()["state"] == "failed", "the loss to be found")
    with pytest.raises(NvmeError):
        volume.connect().flush()
    assert volume.anchor.read_bytes() == anchor


def test_a_command_that_nobody_resets_is_sent_again(volume):
    disk, write = lose(volume, META, "write")

    def answered():
        assert disk.read(1) == content(1, 1)
        return write.status is not None

    wait_for(answered, "the write to end amid other commands")
    assert write.status == 0
    assert_untroubled(volume)
    assert f"base '{META}' has not answered" in volume.target.log()


def test_sigterm_with_a_lost_read(volume):
    lose(volume, DATA, "read")
    volume.target.terminate()


def test_delete_and_open_that_lose_a_command(volume):
    volume.connect().write(0, NEW)
    inject(volume.target, META, "write", "pending", 1)
    volume.close()
    inject(volume.target, DATA, "flush", "pending", 1)
    volume.open()
    assert resets(volume, DATA) and resets(volume, META)
    assert volume.connect().read(0) == NEW


def test_resets_of_a_remote_base_that_is_down(folder, start):
    """bdev_nvme keeps the read. A reset that meets one of its disconnects would hang it."""
    volume = Stack(folder)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, **RECONNECT_FOR_EVER)
    volume.attach(start(env=SLOW_DISCONNECT))
    disk, sealed = format_and_fill(volume, 8)
    volume.target.call("bdev_set_qd_sampling_period", name=bases.NAMESPACE, period=1000)

    def reset():
        disk.submit(disk.read_command(0))
        wait_for(lambda: queue_depth(volume.target, bases.NAMESPACE), "the read to be held")
        started.append(pool.submit(disk.reset))
        wait_for(lambda: "then fail" in volume.target.log(), "a second reset")
        wait_for(lambda: volume.target.log().count("has failed a reset") >= 2, "its end")

    with ThreadPoolExecutor(1) as pool:
        started = []
        bases.restart_remote(start, remote, volume.base, volume.image, reset)
        started[0].result()
    assert volume.connect().read(0, 8) == sealed
    volume.target.terminate()
