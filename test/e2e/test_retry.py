# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_retry, and the operator's statements: clients_restarted and base_fenced."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import image
from damage import failed_blocks
from ending import stop
from harness.config import BLOCK, MIB, aio_bdev, malloc_bdev, sparse_file
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.process import TIMEOUT, ProcessError, wait_for
from harness.volume import Code, Volume
from model import Load, Model, content
from pages import Tree, write_each_leaf
from takeover import abandon_on_another_machine, lose_a_completed_write, start_on_another_machine
from test_base_forgetful import succeeds
from test_faults import faulty, heal, inject
from test_stats import run_exporter, samples
from upkeep import TRIPWIRE, add_key, format_and_fill, refused, send, settings


@pytest.fixture
def unattached(folder):
    volume = Volume(folder, 16 * MIB, seal_interval_ms=0)
    yield volume
    volume.disconnect()


def assert_no_statement_is_saved(volume):
    saved = json.dumps([volume.target.call("framework_get_config", name="bdev"), settings(volume)])
    assert "bdev_pac_create" in saved
    assert "clients_restarted" not in saved
    assert "base_fenced" not in saved


def test_retry_lets_clients_in_and_the_export_stays(unattached, start):
    volume = unattached
    sealed = lose_a_completed_write(volume, start())
    volume.attach(start())
    volume.open()
    disk, stats = volume.connect(), volume.stats()
    assert (stats["kept_out"], stats["last_error_code"]) == ("all", Code.CLIENTS)
    metrics = samples(run_exporter("-s", volume.target.socket, "--once").stdout)
    assert [metrics["pac_kept_out", who, volume.name] for who in ("all", "none")] == [1, 0]

    for params in ({}, {"base_fenced": True}, {"clients_restarted": False}):
        assert "clients_restarted" in refused(Code.CLIENTS, volume.call, "retry", **params)
    with pytest.raises(NvmeError):
        disk.read(0)

    for _ in range(2):
        assert volume.call("retry", clients_restarted=True) is True
    assert disk.read(0, 8) == sealed
    assert (volume.stats()["kept_out"], volume.stats()["last_error_code"]) == ("none", 0)
    assert volume.call("retry") is True
    assert_no_statement_is_saved(volume)


def test_create_takes_both_statements_and_saves_neither(unattached, start):
    volume = unattached
    sealed = lose_a_completed_write(volume, start())
    volume.attach(start())
    volume.open(clients_restarted=True, base_fenced=True)
    assert volume.connect().read(0, 8) == sealed
    assert_no_statement_is_saved(volume)


def test_retry_opens_a_waiting_volume_and_a_statement_holds_for_one_try(unattached, start):
    volume = unattached
    sealed = abandon_on_another_machine(volume, start)
    key, base = volume.prerequisites()
    volume.disconnect()
    volume.target = start(calls=[key, volume.create_call(wait_for_base=True)])
    assert volume.base in refused(Code.NO_DEVICE, volume.call, "retry", base_fenced=True)
    volume.target.apply(base)
    assert wait_for(lambda: volume.stats()["last_error_code"], "the open to fail") == Code.UNFENCED
    refused(Code.UNFENCED, volume.open, wait_for_base=True)

    moved = volume.key.rename(volume.key.with_name("moved"))
    refused(Code.NO_KEY, volume.call, "retry", base_fenced=True)
    moved.rename(volume.key)
    assert "base_fenced" in refused(Code.UNFENCED, volume.call, "retry")
    assert volume.stats()["state"] == "refused"

    assert volume.call("retry", base_fenced=True) is True
    assert volume.connect().read(0, 8) == sealed
    assert_no_statement_is_saved(volume)


def lose_a_write(volume, disk):
    """The base drops a completed write, and a failed flush makes the volume look."""
    before = image.snapshot(volume.image)
    disk.write(0, content(0, 9))
    image.restore(volume.image, before)
    inject(volume.target, volume.params["base_bdev_name"], "flush", num=1)
    with pytest.raises(NvmeError):
        disk.flush()
    assert volume.stats()["state"] == "failed"


def assert_kept_out(volume, disk):
    assert (volume.stats()["state"], volume.stats()["kept_out"]) == ("online", "all")
    for command in (disk.read_command(0), disk.flush_command()):
        assert disk.wait(disk.submit(command)) != 0


def fence(volume, disk):
    """Another record takes the place of the anchor's. Returns the volume's own."""
    own = volume.anchor.read_bytes()
    replace_anchor(volume, bytes(len(own)))
    with pytest.raises(NvmeError):
        disk.write(7, content(7, 1), fua=True)
    assert volume.stats()["state"] == "fenced"
    return own


def replace_anchor(volume, record):
    other = volume.anchor.with_name("other")
    other.write_bytes(record)
    other.chmod(0o600)
    other.rename(volume.anchor)


@pytest.fixture
def failed(folder, start):
    """It has lost a write. Its disk is connected to both reactors, and sealed is what it holds."""
    volume = Volume(folder, 16 * MIB, seal_interval_ms=0)
    volume.attach(start(reactors=2))
    volume.params["base_bdev_name"] = faulty(volume.target, volume.base)
    _, volume.sealed = format_and_fill(volume, 8)
    volume.disk = volume.connect(queues=2)
    lose_a_write(volume, volume.disk)
    yield volume
    volume.disconnect()


def test_retry_leaves_a_healthy_volume_alone(volume):
    disk, _ = format_and_fill(volume, 8)
    disk.write(0, content(0, 2))
    before = image.snapshot(volume.image), volume.anchor.read_bytes()
    assert volume.call("retry", clients_restarted=True, base_fenced=True) is True
    assert (image.snapshot(volume.image), volume.anchor.read_bytes()) == before
    assert volume.stats()["unsealed_blocks"] == 1


@pytest.mark.parametrize("anchor", ["file", "memory"])
def test_retry_reopens_a_volume_that_has_lost_a_write(volume, target, anchor):
    volume.params["base_bdev_name"] = faulty(target, volume.base)
    params = {"anchor": "memory:"} if anchor == "memory" else {}
    disk, sealed = format_and_fill(volume, 8, **params)
    bdev = target.call("bdev_get_bdevs", name=volume.name)

    lose_a_write(volume, disk)
    for _ in range(2):
        assert "clients_restarted" in refused(Code.CLIENTS, volume.call, "retry")
        assert_kept_out(volume, disk)
    assert volume.call("retry", clients_restarted=True) is True
    assert disk.read(0, 8) == sealed

    disk.write(8, content(8, 2), fua=True)
    lose_a_write(volume, disk)
    assert volume.call("retry", clients_restarted=True) is True
    assert disk.read(0, 9) == sealed + content(8, 2)
    disk.write(0, content(0, 3), fua=True)
    assert target.call("bdev_get_bdevs", name=volume.name) == bdev
    volume.close()


def test_reopen_has_the_present_key_size_and_settings(volume, target):
    volume.params["base_bdev_name"] = faulty(target, volume.base)
    disk, sealed = format_and_fill(volume, 8, size_mib=16, force=True)
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    volume.await_task("reencrypt")
    target.call("keyring_file_remove_key", name=volume.key_name)
    volume.call("grow", size_mib=32)
    volume.call("set_options", cache_mib=2)
    volume.seal()
    before = settings(volume)
    lose_a_write(volume, disk)
    volume.call("retry", clients_restarted=True)
    assert disk.read(0, 8) == sealed
    assert (settings(volume), volume.stats()["size_mib"]) == (before, 32)


def test_reopen_finds_the_key_of_an_undecided_rekey(folder, start):
    """The base is in memory, so the steps are the anchor's: the second names the new header."""
    volume = Volume(folder, MIB, base_bdev_name="memory")
    volume.attach(start(calls=[malloc_bdev("memory", 16 * MIB)], env=TRIPWIRE))
    disk, sealed = format_and_fill(volume, 8, anchor_timeout_ms=4000)
    add_key(volume, "new")
    volume.target.call("tripwire_arm", step=2, fail=True)
    refused(Code.UNDECIDED, volume.call, "rekey", key_name="new")
    record = volume.anchor.read_bytes()

    def fenced():
        replace_anchor(volume, bytes(len(record)))
        return volume.stats()["state"] == "fenced"

    wait_for(fenced, "the anchor write to be repeated")
    volume.target.call("tripwire_arm", step=0)
    replace_anchor(volume, record)
    wait_for(lambda: succeeds(volume.call, "retry"), "the anchor to be quick enough")
    assert settings(volume)["key_name"] == "new"
    assert disk.read(0, 8) == sealed


def test_retry_takes_a_lease_back_in_interrupt_mode(folder, start, cluster):
    volume = Volume(folder, 16 * MIB, anchor=cluster.uri("retry"), lease_ms=3_600_000)
    volume.attach(start(reactors=2, flags=["--interrupt-mode"]))
    disk, sealed = format_and_fill(volume, 8)
    record = cluster.get("retry")
    cluster.put("retry", bytes(len(record)))
    with pytest.raises(NvmeError):
        disk.write(7, content(7, 1), fua=True)
    assert volume.stats()["state"] == "fenced"
    cluster.put("retry", record)
    assert volume.call("retry") is True
    assert disk.read(0, 8) == sealed
    disk.write(0, content(0, 2), fua=True)


def test_a_stacked_bdev_and_its_export_stay(volume, target):
    volume.format()
    target.call("bdev_passthru_create", name="top", base_bdev_name=volume.name)
    with target.connect("top") as disk:
        disk.write(0, content(0, 1, 8))
        replace_anchor(volume, fence(volume, disk))
        assert volume.call("retry") is True
        assert disk.read(0, 8) == content(0, 1, 8)
        disk.write(0, content(0, 2))


def test_retry_ends_read_only_once_the_pages_are_back(volume):
    volume.format()
    leaves = range(64)
    expected = write_each_leaf(volume.connect(), leaves)
    volume.close()
    good, tree = image.snapshot(volume.image), Tree(volume)
    addresses = [tree.address((0, leaf)) for leaf in leaves]
    volume.open()
    image.patch(volume.image, {at: image.flipped(good[at], 0) for at in addresses})
    disk = volume.connect()
    for block in list(expected):
        with suppress(NvmeError):
            disk.write(block + 1, content(block + 1, 2))
            expected[block + 1] = content(block + 1, 2)
    with suppress(RpcError):
        volume.seal()
    assert volume.stats()["state"] == "read_only"

    with suppress(RpcError):
        volume.call("retry")
    assert failed_blocks(disk, expected)
    image.restore(volume.image, good, addresses)
    assert volume.call("retry") is True
    assert not failed_blocks(disk, expected)
    disk.write(0, content(0, 3), fua=True)


def test_clients_are_kept_out_of_a_restored_backup(volume):
    """To any other open, that is a volume like any other."""
    disk, sealed = format_and_fill(volume, 8)
    backup, record = image.snapshot(volume.image), volume.anchor.read_bytes()
    disk.write(0, content(0, 2), fua=True)
    fence(volume, disk)
    image.restore(volume.image, backup)
    replace_anchor(volume, record)
    refused(Code.CLIENTS, volume.call, "retry")
    assert_kept_out(volume, disk)
    volume.call("retry", clients_restarted=True)
    assert disk.read(0, 8) == sealed


def test_clients_are_kept_out_after_an_owner_that_dropped_their_write(folder, volume, start):
    disk, _ = format_and_fill(volume, 8)
    twin = Volume(folder, 64 * MIB, "twin", base_fenced=True)
    twin.key.write_bytes(volume.key.read_bytes())
    image.patch(twin.image, image.snapshot(volume.image))
    twin.anchor.write_bytes(volume.anchor.read_bytes())
    disk.write(0, content(0, 2))
    fence(volume, disk)

    twin.attach(start_on_another_machine(start, folder))
    twin.open()
    for version in range(4):
        twin.connect().write(9, content(9, version + 1), fua=True)
    twin.close()
    image.restore(volume.image, image.snapshot(twin.image))
    replace_anchor(volume, twin.anchor.read_bytes())
    refused(Code.CLIENTS, volume.call, "retry")
    assert_kept_out(volume, disk)


def test_a_retry_that_cannot_succeed_leaves_the_volume_readable(failed):
    base = failed.params["base_bdev_name"]
    moved = failed.key.rename(failed.key.with_name("moved"))
    refused(Code.NO_KEY, failed.call, "retry")
    moved.rename(failed.key)
    for io_type in ("read", "flush"):
        inject(failed.target, base, io_type)
        assert f"'{base}' still fails {io_type}" in refused(Code.IO, failed.call, "retry")
        heal(failed.target, base)
    assert failed.disk.read(1, 7) == failed.sealed[BLOCK:]
    assert failed.call("retry", clients_restarted=True) is True


def shut(volume):
    """A reopen fails, since the anchor is gone. Returns its record."""
    record = volume.anchor.read_bytes()
    volume.anchor.unlink()
    message = refused(Code.ANCHOR_MISSING, volume.call, "retry", clients_restarted=True)
    stats = volume.stats()
    assert 0 <= time.time() - stats.pop("last_error_time") < TIMEOUT
    assert message == f"volume '{volume.name}': {stats.pop('last_error')}"
    assert stats == {
        "name": volume.name,
        "state": "failed",
        "last_error_code": Code.ANCHOR_MISSING,
        "last_error_active": True,
    }
    return record


def test_a_reopen_fails_and_a_later_one_succeeds(failed):
    record = shut(failed)
    late = failed.connect()
    for disk in (failed.disk, late):
        with pytest.raises(NvmeError):
            disk.read(1)
    assert "bdev_pac_retry" in refused(Code.NO_DEVICE, failed.seal)
    refused(Code.ANCHOR_MISSING, failed.open)
    refused(Code.ANCHOR_MISSING, failed.call, "retry")
    assert_no_statement_is_saved(failed)
    metrics = samples(run_exporter("-s", failed.target.socket, "--once").stdout)
    assert metrics["pac_state", "failed", failed.name] == 1

    replace_anchor(failed, record)
    refused(Code.CLIENTS, failed.call, "retry")
    failed.call("retry", clients_restarted=True)
    assert failed.disk.read(0, 8) == late.read(0, 8) == failed.sealed


@pytest.mark.parametrize("end", ["delete", "removal", "sigterm"])
def test_a_volume_whose_reopen_failed_can_leave(failed, end):
    shut(failed)
    failed.disk.reset()
    if end == "delete":
        assert "not sealed" in refused(Code.IO, failed.call, "delete")
    elif end == "removal":
        failed.target.call("bdev_aio_delete", name=failed.base)
    else:
        with pytest.raises(ProcessError, match="exited with status 2;"):
            failed.target.terminate()
        return
    wait_for(lambda: not failed.target.call("bdev_pac_get_stats"), "the volume to leave")


def slow_retry(volume):
    """Its open loses a write, and so lasts until the base is reset."""
    inject(volume.target, volume.params["base_bdev_name"], "write", "pending", 1)
    retry = send(volume.target, "retry", name=volume.name, clients_restarted=True)
    wait_for(lambda: "is closed, but" in volume.target.log(), "the open to begin")
    return retry


def test_io_waits_for_a_reopen(failed):
    retry = slow_retry(failed)
    disks = [failed.disk, failed.disk, failed.connect()]
    reads = [disk.submit(disk.read_command(0, 8)) for disk in disks]
    with suppress(RpcError):
        failed.call("retry")
    assert retry.result() is True
    for disk, read in zip(disks, reads, strict=True):
        assert (disk.wait(read), bytes(read.data)) == (0, failed.sealed)


@pytest.mark.parametrize("end", ["reset", "delete", "removal", "sigterm"])
def test_a_reopen_is_overtaken(failed, end):
    retry = slow_retry(failed)
    failed.disk.submit(failed.disk.read_command(0))
    if end == "reset":
        failed.disk.reset()
        assert retry.result() is True
        assert failed.connect().read(0, 8) == failed.sealed
        return
    retry.abandon()
    if end == "sigterm":
        stop(failed.target)
        return
    if end == "delete":
        failed.call("delete")
    else:
        failed.target.call("bdev_aio_delete", name=failed.base)
    wait_for(lambda: not failed.target.call("bdev_pac_get_stats"), "the volume to leave")


def test_retries_under_load_show_no_wrong_data(folder, start):
    volume = Volume(folder, 16 * MIB, seal_interval_ms=0)
    volume.attach(start(reactors=2))
    volume.format()
    model, disk = Model(512), volume.connect(queues=2)
    load = Load(model, disk, seed=1, flush=0, fua=0, may_fail=True)

    def reopen():
        for _ in range(3):
            own = volume.anchor.read_bytes()
            replace_anchor(volume, bytes(len(own)))
            with volume.target.connect(volume.name) as other, pytest.raises(NvmeError):
                other.write(600, content(600, 1), fua=True)
            replace_anchor(volume, own)
            retries = [send(volume.target, "retry", name=volume.name) for _ in range(3)]
            for retry in retries:
                with suppress(RpcError):
                    retry.result()
            assert volume.call("retry") is True

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(reopen)
        load.start_until(done.done, "the last retry")
        done.result()
    load.run(50)
    model.verify(disk)


def test_retry_leaves_an_outage_to_end_by_itself(volume, target):
    """A reopen would drop the write, whose record has not reached the base."""
    target.apply(aio_bdev("meta", sparse_file(volume.image.with_name("meta.img"), 16 * MIB)))
    meta = faulty(target, "meta")
    disk, _ = format_and_fill(volume, 8, meta_bdev_name=meta, write_mode="write_back")
    inject(target, meta, "write")
    disk.write(0, content(0, 2))
    wait_for(lambda: volume.stats()["state"] == "failed", "the outage to be overdue")
    message = refused(Code.IO, volume.call, "retry", clients_restarted=True)
    assert f"the metadata base is '{meta}'" in message
    assert volume.stats()["last_error"] in target.log()
    heal(target, meta)
    wait_for(lambda: succeeds(volume.call, "retry"), "the outage to end")
    assert disk.read(0) == content(0, 2)
