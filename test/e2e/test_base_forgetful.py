# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""By default, an NVMe-oF target forgets its reservations when it restarts."""

from contextlib import ExitStack, suppress

import pytest

import bases
import image
import planted
from bases import Stack
from etcd import Link, paused
from harness.config import BLOCK, call
from harness.iostat import iostat
from harness.jsonrpc import RpcError
from harness.nvme import LOOPBACK, NvmeError
from harness.paths import BUILD
from harness.process import wait_for
from harness.target import unused_port
from harness.volume import Code
from model import content
from takeover import start_on_another_machine

DATA = content(0, 1, 8)
LEASE_MS = 3000
ENDLESS_MS = 3_600_000
RECONNECT_FOR_EVER = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
SLOW_DISCONNECT = {"LD_PRELOAD": str(BUILD / "test" / "libslow_disconnect.so")}


def succeeds(action, *args, **params):
    with suppress(NvmeError, RpcError):
        action(*args, **params)
        return True
    return False


def format_with_data(volume, target, **params):
    volume.attach(target)
    volume.format(**params)
    with target.connect(volume.name) as disk:
        disk.write(0, DATA, fua=True)


def queue_depth(target, base=bases.NAMESPACE):
    return iostat(target, base)["queue_depth"]


def start_write(target, disk, kind="data", base=bases.NAMESPACE):
    """The storage must not be answering. It has to ask for the data of a write this long."""
    target.call("bdev_set_qd_sampling_period", name=base, period=1000)
    if kind == "journal":
        write = disk.submit(disk.unmap_command(7, 1))
    else:
        write = disk.submit(disk.write_command(8, content(8, 2, 16)))
        disk.poll()  # answers the volume's own request for the data
    wait_for(lambda: queue_depth(target, base), "the write to reach the base")
    return write


def await_reconnect(target):
    def connected():
        groups = target.call("bdev_nvme_get_io_paths", name=bases.NAMESPACE)["poll_groups"]
        return any(path["connected"] for group in groups for path in group["io_paths"])

    wait_for(connected, "a reconnect")


@pytest.mark.parametrize("heir", ["paused", "closed"])
def test_late_write_does_not_cross_a_restart(folder, start, cluster, heir):
    volume = Stack(folder, anchor=cluster.uri(f"late_write_{heir}"))
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, **RECONNECT_FOR_EVER)
    if heir == "closed":
        members = [bases.NAMESPACE]
        volume.below.append(
            call("bdev_raid_create", name="raid", raid_level="concat", strip_size_kb=1024,
                 base_bdevs=members)
        )  # fmt: skip
        volume.params["base_bdev_name"] = "raid"
    old, new = start(reactors=2), start_on_another_machine(start, folder)
    format_with_data(volume, old, lease_ms=LEASE_MS)

    with old.connect(volume.name) as old_disk, ExitStack() as pause:
        with paused(remote):
            late = start_write(old, old_disk)
            pause.enter_context(paused(old))
        volume.attach(new)
        volume.open(lease_ms=ENDLESS_MS)
        volume.connect().write(8, content(8, 3, 64), fua=True)
        if heir == "closed":
            volume.close()
        with paused(new):
            sealed = image.snapshot(volume.image)
            bases.restart_remote(start, remote, volume.base, volume.image)
            pause.close()
            assert old_disk.wait(late) != 0
            assert image.snapshot(volume.image) == sealed

            # The old owner's controller serves its other users again.
            await_reconnect(old)
            with suppress(RpcError):
                old.call("bdev_pac_delete", name=volume.name)
            assert image.snapshot(volume.image) == sealed
            old.kill()

    if heir == "closed":
        wait_for(lambda: succeeds(volume.open, lease_ms=ENDLESS_MS), "the heir to open again")
    disk = volume.connect()
    assert disk.read(0, 72) == DATA + content(8, 3, 64)
    disk.write(0, DATA, fua=True)
    new.terminate()


def on_remote(folder, start, anchor, lease_ms, **options):
    volume = Stack(folder, anchor=anchor)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, **RECONNECT_FOR_EVER)
    format_with_data(volume, start(**options), lease_ms=lease_ms)
    return volume, remote, volume.connect()


def test_write_crosses_a_restart_while_the_lease_holds(folder, start, cluster):
    volume, remote, disk = on_remote(folder, start, cluster.uri("lease_holds"), ENDLESS_MS)
    writes = []
    bases.restart_remote(
        start, remote, volume.base, volume.image,
        lambda: writes.append(start_write(volume.target, disk)),
    )  # fmt: skip
    assert disk.wait(*writes) == 0
    disk.flush()
    assert disk.read(0, 24) == DATA + content(8, 2, 16)
    bases.assert_untroubled(volume)
    volume.target.terminate()


@pytest.mark.parametrize("kind", ["data", "journal"])
def test_lone_owner_outlasts_a_restart_while_its_lease_has_lapsed(folder, start, cluster, kind):
    """A reset that meets the disconnect after a failed reconnect would hang bdev_nvme."""
    with Link(cluster) as link:
        anchor = link.uri(f"lapse_{kind}")
        volume, remote, disk = on_remote(folder, start, anchor, LEASE_MS, env=SLOW_DISCONNECT)
        writes = []

        def lapse():
            writes.append(start_write(volume.target, disk, kind))
            link.cut()
            wait_for(lambda: volume.stats()["lease_left_ms"] == 0, "the lease to lapse")

        before = image.snapshot(volume.image)
        bases.restart_remote(start, remote, volume.base, volume.image, lapse)
        assert disk.wait(*writes) != 0
        await_reconnect(volume.target)
        wait_for(lambda: queue_depth(volume.target) == 0, "the base's I/O to end")
        assert image.snapshot(volume.image) == before

        link.restore()
        wait_for(lambda: succeeds(disk.write, 7, content(7, 3), fua=True), "service to resume")
        assert disk.read(0, 8) == content(0, 1, 7) + content(7, 3)
        volume.target.terminate()


def test_writes_are_taken_back_from_two_bases_on_one_controller(folder, start, cluster):
    meta, uuid = f"{bases.CONTROLLER}n2", "5e1ec7ed-0000-4000-8000-000000000020"
    with Link(cluster) as link:
        volume = Stack(folder, anchor=link.uri("two_bases"), meta_bdev_name=meta)
        remote = bases.start_remote(start, volume)
        _, nqn = remote.export(volume.base)
        second = [
            planted.disk("meta", volume.new_image("meta"), uuid),
            call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "meta"}),
        ]
        remote.apply(*second)
        bases.nvme(volume, remote, **RECONNECT_FOR_EVER)
        format_with_data(volume, start(env=SLOW_DISCONNECT), lease_ms=LEASE_MS)
        disk, writes = volume.connect(), []

        def lapse():
            writes.append(start_write(volume.target, disk, "journal", meta))
            writes.append(start_write(volume.target, disk))
            link.cut()
            wait_for(lambda: volume.stats()["lease_left_ms"] == 0, "the lease to lapse")

        bases.restart_remote(start, remote, volume.base, volume.image, lapse, second)
        assert all(disk.wait(write) != 0 for write in writes)
        await_reconnect(volume.target)
        volume.target.kill()


def test_reconnect_waits_until_no_write_is_left(folder, start, cluster):
    """Otherwise a write could slip through while the volume is taking it back."""
    with Link(cluster) as link:
        volume, _, _ = on_remote(folder, start, link.uri("reconnect_waits"), LEASE_MS)
        link.cut()
        wait_for(lambda: volume.stats()["lease_left_ms"] == 0, "the lease to lapse")
        assert not succeeds(volume.target.call, "bdev_nvme_reset_controller", name=bases.CONTROLLER)
        await_reconnect(volume.target)
        volume.target.kill()


def second_path(volume, remote):
    """Returns the call that attaches it."""
    _, nqn = remote.export(volume.base)
    port = str(unused_port())
    address = {"trtype": "TCP", "traddr": LOOPBACK, "trsvcid": port}
    remote.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address)
    return call("bdev_nvme_attach_controller", **{**volume.below[-1]["params"], "trsvcid": port})


@pytest.mark.parametrize("persistent", [False, True])
def test_owner_with_several_paths_needs_a_lasting_reservation(folder, start, cluster, persistent):
    key = f"several_paths_{persistent}"
    volume = Stack(folder, anchor=cluster.uri(key), lease_ms=ENDLESS_MS, assume_durable=True)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote, multipath="multipath")
    if persistent:
        _, nqn = remote.export(volume.base)
        namespace = {"bdev_name": volume.base, "ptpl_file": str(folder / "reservations")}
        remote.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=1)
        remote.call("nvmf_subsystem_add_ns", nqn=nqn, namespace=namespace)
    volume.below.append(second_path(volume, remote))
    format_with_data(volume, start())
    volume.target.kill()
    cluster.put(f"{key}?owner", "released")

    # What counts is the old owner's paths, not the heir's.
    volume.below.pop()
    volume.attach(start_on_another_machine(start, folder))
    if persistent:
        volume.open()
    else:
        assert_needs_base_fenced(volume)
    assert volume.connect().read(0, 8) == DATA


def assert_needs_base_fenced(volume):
    # A refusal that had taken the reservation would let the second try succeed.
    for _ in range(2):
        with pytest.raises(RpcError, match=r"base_fenced.*--ptpl-file") as refusal:
            volume.open()
        assert refusal.value.code == Code.UNFENCED
    volume.open(base_fenced=True)


def test_owner_with_a_mirror_needs_a_lasting_reservation(folder, start, cluster):
    """A rebuild writes beneath the volume, which cannot take those writes back."""
    volume = Stack(folder, anchor=cluster.uri("mirror"), lease_ms=ENDLESS_MS)
    bases.nvme(volume, bases.start_remote(start, volume))
    # Memory needs no fence, and is not there for the heir.
    volume.below += [
        call("bdev_malloc_create", name="leg", num_blocks=16384, block_size=BLOCK),
        call("bdev_raid_create", name="raid", raid_level="raid1",
             base_bdevs=[bases.NAMESPACE, "leg"]),
    ]  # fmt: skip
    format_with_data(volume, start(), base_bdev_name="raid")
    volume.target.kill()
    cluster.put("mirror?owner", "released")

    del volume.below[-2:]
    volume.attach(start_on_another_machine(start, folder))
    assert_needs_base_fenced(volume)
    assert volume.connect().read(0, 8) == DATA


def test_owner_with_a_tpm_needs_a_lasting_reservation(folder, tpm, start):
    """Another machine may reach the TPM, and no lease tells the owner of that."""
    volume = Stack(folder, anchor=tpm.uri())
    bases.nvme(volume, bases.start_remote(start, volume))
    format_with_data(volume, start())
    volume.target.kill()
    volume.attach(start_on_another_machine(start, folder))
    assert_needs_base_fenced(volume)
    assert volume.connect().read(0, 8) == DATA
