# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A client that outlives its target gets its data or an error, and nobody else is held up."""

import os

import pytest

import image
from bases import PROBE, assert_untroubled
from harness import machine
from harness.config import BLOCK, MIB, call
from harness.jsonrpc import RpcError
from harness.network import PUBLIC, export_to_network, private_network
from harness.nvme import Disk, NvmeError
from harness.volume import Volume
from iscsi import NODE, Lun, ScsiError
from model import content
from test_golden import unpack

WRITES = 50
UNDONE = 20
OLD, NEW = content(0, 1, WRITES), content(0, 2, WRITES)


@pytest.fixture
def volume(folder, start):
    """Formatted, with OLD sealed, in a network of its own."""
    if os.geteuid() != 0:
        pytest.skip("a private network needs root")
    with private_network():
        volume = Volume(folder, 64 * MIB, seal_interval_ms=0)
        volume.attach(start())
        volume.format()
        with volume.connect() as disk:
            disk.write(0, OLD, fua=True)
        yield volume
        volume.disconnect()


def connect_remotely(volume):
    export_to_network(volume.target, volume.name)
    return volume.connect()


def overwrite(volume, disk):
    """Complete a write of each block. Returns a function that undoes one of them on the disk."""
    before = image.snapshot(volume.image)
    for block in range(WRITES):
        if block == UNDONE:
            pblock, _ = image.write_and_locate(volume, disk, block, content(block, 2))
        else:
            disk.write(block, content(block, 2))
    return lambda: image.restore(volume.image, before, [pblock])


def reopen(volume, target):
    volume.attach(target)
    volume.open()


def lose_power(volume, disk):
    undo_one = overwrite(volume, disk)
    volume.target.kill()
    undo_one()
    machine.reboot()


def assert_kept_out(disk):
    for command in (
        disk.read_command(UNDONE),
        disk.write_command(0, content(0, 3)),
        disk.write_command(0, content(0, 3), fua=True),
        disk.write_zeroes_command(0, 1),
        disk.unmap_command(0, 1),
        disk.copy_command(0, 1, 1),
        disk.flush_command(),
    ):
        with pytest.raises(NvmeError):
            disk.run(command)
        assert not command.data


def assert_serves_the_prefix(disk):
    assert disk.read(0, WRITES) == NEW[: UNDONE * BLOCK] + OLD[UNDONE * BLOCK :]
    disk.write(WRITES, content(WRITES, 3))
    disk.flush()


def let_in(volume):
    volume.call("retry", clients_restarted=True)


def read_locally(volume):
    memory = volume.image.with_name("memory")
    memory.write_bytes(bytes(BLOCK))
    volume.target.call(
        "probe_io", name=volume.name, write=False, offset=0, memory=str(memory),
        pieces=[0, BLOCK, 1],
    )  # fmt: skip
    return memory.read_bytes()


def test_undone_write_keeps_every_client_out(volume, start):
    undo_one = overwrite(volume, volume.connect())
    volume.target.kill()
    undo_one()

    # Neither another kill nor a clean restart makes the loss forgotten.
    for end in ("kill", "terminate", None):
        reopen(volume, start(env=PROBE))
        assert_kept_out(volume.connect())
        with pytest.raises(RpcError):
            read_locally(volume)
        if end:
            getattr(volume.target, end)()

    let_in(volume)
    assert_serves_the_prefix(volume.connect())


def test_killed_target_on_an_honest_disk_needs_nobody(volume, start):
    overwrite(volume, connect_remotely(volume))
    volume.target.kill()
    reopen(volume, start())
    disk = connect_remotely(volume)
    assert disk.read(0, WRITES) == NEW
    disk.flush()
    assert_untroubled(volume)


def test_power_loss_keeps_out_remote_clients_only(volume, start):
    lose_power(volume, connect_remotely(volume))
    reopen(volume, start(env=PROBE))
    assert read_locally(volume) == content(0, 2)
    assert_serves_the_prefix(volume.connect())
    assert_kept_out(connect_remotely(volume))
    assert read_locally(volume) == content(0, 2)

    volume.target.unexport(volume.name)
    with Lun(volume.target, volume.name) as lun, pytest.raises(ScsiError):
        lun.read(UNDONE)
    volume.target.call("iscsi_delete_target_node", name=NODE)

    volume.target.terminate()
    reopen(volume, start())
    volume.target.call("bdev_passthru_create", name="top", base_bdev_name=volume.name)
    export_to_network(volume.target, "top")
    with volume.target.connect("top") as disk:
        assert_kept_out(disk)
        let_in(volume)
        assert_serves_the_prefix(disk)


def test_remote_connection_is_known_without_the_listeners(volume, start):
    """This setting takes Identify, where the listeners are read, away from the module."""
    settings = [call("nvmf_set_config", admin_cmd_passthru={"identify_ctrlr": True})]

    def restart_and_connect():
        reopen(volume, start(calls=settings))
        return Disk(*export_to_network(volume.target, volume.name, PUBLIC), address=PUBLIC)

    volume.target.terminate()
    with restart_and_connect() as disk:
        lose_power(volume, disk)
    with restart_and_connect() as disk:
        assert_kept_out(disk)
        assert_serves_the_prefix(volume.connect())
        assert_kept_out(disk)


def test_power_loss_under_loopback_clients_needs_nobody(volume, start):
    lose_power(volume, volume.connect())
    reopen(volume, start())
    assert_serves_the_prefix(connect_remotely(volume))


def test_reboot_after_a_clean_close_needs_nobody(volume, start):
    overwrite(volume, connect_remotely(volume))
    volume.target.terminate()
    machine.reboot()
    reopen(volume, start())
    assert connect_remotely(volume).read(0, WRITES) == NEW


def test_power_loss_under_a_stack_loses_nothing(volume, start):
    def connect():
        volume.target.call("bdev_passthru_create", name="top", base_bdev_name=volume.name)
        export_to_network(volume.target, "top")
        return volume.target.connect("top")

    volume.target.unexport(volume.name)
    with connect() as disk:
        disk.write(0, NEW)
        volume.target.kill()
    machine.reboot()
    reopen(volume, start())
    with connect() as disk:
        assert disk.read(0, WRITES) == NEW


def test_format_1_has_a_witness_and_no_record_of_remote_clients(volume, folder, start):
    old, _ = unpack("balanced-aes-256-gcm", folder)
    old.params["seal_interval_ms"] = 0
    reopen(old, volume.target)
    disk = connect_remotely(old)
    disk.write(0, OLD, fua=True)
    overwrite(old, disk)
    old.target.kill()
    machine.reboot()
    reopen(old, start())
    disk = connect_remotely(old)
    assert disk.read(0, WRITES) == NEW

    undo_one = overwrite(old, disk)
    old.target.kill()
    undo_one()
    reopen(old, start())
    assert_kept_out(old.connect())
    old.disconnect()
