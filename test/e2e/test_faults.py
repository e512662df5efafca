# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Honest failures of a base or the anchor: I/O fails or waits, and nothing sealed is lost."""

import os
import resource
from contextlib import contextmanager, suppress

import pytest

import image
from harness.config import BLOCK, MIB, aio_bdev, malloc_bdev, sparse_file
from harness.iostat import iostat
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.process import wait_for
from harness.volume import Code
from model import Load, Model, content

SEALED = content(0, 1, 64)
FOREVER = 1 << 30


def faulty(target, bdev):
    target.call("bdev_error_create", base_name=bdev)
    return f"EE_{bdev}"


def inject(target, bdev, io_type, error_type="failure", num=FOREVER, **more):
    target.call(
        "bdev_error_inject_error", name=bdev, io_type=io_type, error_type=error_type, num=num,
        **more,
    )  # fmt: skip


def heal(target, bdev):
    inject(target, bdev, "clear")


@contextmanager
def files_limited_to(target, size):
    """The target's writes beyond this offset of any file fail, as on a disk that is full."""
    limits = resource.prlimit(target.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(target.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    yield
    resource.prlimit(target.pid, resource.RLIMIT_FSIZE, limits)


def bytes_written(target, bdev):
    return iostat(target, bdev)["bytes_written"]


def format_with_sealed_data(volume, **params):
    volume.format(**params)
    disk = volume.connect()
    disk.write(0, SEALED)
    disk.flush()
    return disk


def reopen(volume):
    """Closing reports writes that it could not seal, and closes all the same."""
    with suppress(RpcError):
        volume.close()
    volume.open()
    assert volume.stats()["state"] == "online"
    return volume.connect()


def assert_reported_once(volume, state, word):
    stats = volume.stats()
    assert (stats["state"], stats["integrity_errors"]) == (state, 0)
    assert word in stats["last_error"]
    assert volume.target.log().count(stats["last_error"]) == 1


@pytest.fixture
def base(volume, target):
    volume.params["base_bdev_name"] = faulty(target, volume.base)
    return volume.params["base_bdev_name"]


@pytest.fixture
def meta(volume, target, folder):
    """A second base, so that faults can fall on metadata alone."""
    target.apply(aio_bdev("meta", sparse_file(folder / "meta.img", 64 * MIB)))
    volume.params["meta_bdev_name"] = faulty(target, "meta")
    return volume.params["meta_bdev_name"]


@contextmanager
def unreadable_from(path, block):
    """The base answers, but not from this block on."""
    size, blocks = path.stat().st_size, image.snapshot(path)
    os.truncate(path, block * BLOCK)
    yield
    os.truncate(path, size)
    image.patch(path, {number: data for number, data in blocks.items() if number >= block})


def test_read_error_is_no_violation(volume):
    disk = format_with_sealed_data(volume)
    pblock, _ = image.write_and_locate(volume, disk, 64, content(64, 1))
    with unreadable_from(volume.image, pblock):
        for _ in range(20):
            with pytest.raises(NvmeError):
                disk.read(64)
        stats = volume.stats()
        assert (stats["state"], stats["integrity_errors"]) == ("online", 0)
        assert stats["io_errors"] >= 20
        assert f"sector {pblock} of the base" in stats["last_error"]
    assert disk.read(0, 65) == SEALED + content(64, 1)


def test_read_that_is_garbled_once_is_retried(volume, target, base):
    disk = format_with_sealed_data(volume)
    inject(target, base, "read", "corrupt_data", num=1, corrupt_offset=100, corrupt_value=1)
    assert disk.read(0, 8) == SEALED[: 8 * BLOCK]
    assert volume.stats()["integrity_errors"] == 0


def test_unreadable_tree_page_fails_reads_until_it_heals(volume, folder, meta):
    format_with_sealed_data(volume)
    disk = reopen(volume)
    with unreadable_from(folder / "meta.img", 32):
        with pytest.raises(NvmeError):
            disk.read(0)
        stats = volume.stats()
        assert (stats["state"], stats["integrity_errors"]) == ("online", 0)
        assert "read" in stats["last_error"]
    assert disk.read(0, 64) == SEALED


def test_failed_data_write_keeps_the_old_data(volume, target):
    """The base takes other writes, so each is tried in two physical blocks and then fails."""
    format_with_sealed_data(volume)
    disk = reopen(volume)
    with files_limited_to(target, (max(image.snapshot(volume.image)) + 1) * BLOCK):
        for block in range(10):
            with pytest.raises(NvmeError):
                disk.write(block, content(block, 2))
    assert volume.stats()["quarantined_blocks"] == 20
    assert_reported_once(volume, "online", "write")
    assert disk.read(0, 64) == SEALED
    disk.write(64, content(64, 3), fua=True)

    disk.reset()
    wait_for(
        lambda: volume.stats()["quarantined_blocks"] == 0, "a reset to free the physical blocks"
    )
    assert reopen(volume).read(0, 65) == SEALED + content(64, 3)


def test_journal_write_that_fails_once_is_retried(volume, target, meta):
    disk = format_with_sealed_data(volume)
    inject(target, meta, "write", num=1)
    disk.write(64, content(64, 2), fua=True)
    stats = volume.stats()
    assert (stats["state"], stats["io_errors"]) == ("online", 1)
    assert reopen(volume).read(0, 65) == SEALED + content(64, 2)


@pytest.mark.parametrize(
    ("bdev", "operation"), [("meta", "write"), ("meta", "flush"), ("base", "flush")]
)
def test_nothing_is_sealed_while_durability_is_in_doubt(
    volume, target, base, meta, bdev, operation
):
    bdev = {"base": base, "meta": meta}[bdev]
    disk = format_with_sealed_data(volume)
    anchor = volume.anchor.read_bytes()
    written = bytes_written(target, base)
    disk.write(65, content(65, 2))
    inject(target, bdev, operation)
    write = disk.submit(disk.write_command(64, content(64, 2), fua=True))
    wait_for(lambda: disk.read(0, 64) == SEALED and volume.stats()["io_errors"], "a failure")
    assert volume.target.log().count(f"the base failed a {operation}") == 1
    assert (write.status, volume.anchor.read_bytes()) == (None, anchor)

    # A later flush of the base would succeed without making the lost bytes durable.
    heal(target, bdev)
    assert disk.wait(write) == 0
    assert bytes_written(target, base) >= written + 2 * 2 * BLOCK, "each block goes twice"
    assert reopen(volume).read(0, 66) == SEALED + content(64, 2, 2)


def test_read_error_aborts_an_open_and_costs_nothing(volume, target, base):
    format_with_sealed_data(volume)
    volume.close()
    inject(target, base, "read")
    with pytest.raises(RpcError) as refusal:
        volume.open()
    assert refusal.value.code == Code.IO
    heal(target, base)
    volume.open()
    assert volume.connect().read(0, 64) == SEALED


def test_base_without_memory_only_delays(volume, target, base):
    volume.format()
    model, disk = Model(512), volume.connect(queues=2)
    for seed in range(4):
        inject(target, base, "all", "nomem", num=20)
        Load(model, disk, seed, flush=10).run(200)
    stats = volume.stats()
    assert (stats["state"], stats["io_errors"], stats["integrity_errors"]) == ("online", 0, 0)
    model.verify(reopen(volume))


def test_full_base(volume, target):
    volume.format()
    model, disk = Model(4096), volume.connect()
    Load(model, disk, seed=1).run(100)
    volume.seal()
    with files_limited_to(target, (max(image.snapshot(volume.image)) + 256) * BLOCK):
        load = Load(model, disk, seed=2, may_fail=True)
        load.run(600)
        assert load.failures > 0
        model.verify(disk)
        assert_reported_once(volume, "online", "write")
    disk = reopen(volume)
    model.verify(disk)
    Load(model, disk, seed=3).run(600)


def test_io_goes_on_while_a_slow_anchor_holds_a_flush(volume):
    volume.format(anchor="memory:?delay_ms=300")
    disk = volume.connect()
    seals = volume.stats()["seals"]
    flushes = []

    def io_overtakes_flushes():
        block = len(flushes)
        disk.write(block, content(block, 1))
        flushes.append(disk.submit(disk.flush_command()))
        assert disk.read(block) == content(block, 1)
        return sum(flush.status is None for flush in flushes) >= 5

    wait_for(io_overtakes_flushes, "writes and reads to overtake five flushes")
    assert {disk.wait(flush) for flush in flushes} == {0}
    stats = volume.stats()
    assert stats["seals"] - seals < len(flushes), "flushes that wait share a seal"
    assert stats["seal_latency_max_us"] >= 300_000
    assert stats["unsealed_blocks"] == 0


@pytest.mark.parametrize("outcome", ["waits", "fails"])
def test_anchor_that_fails_and_returns(volume, target, outcome):
    """The base is in memory, so that the anchor is the only file that the target writes."""
    target.apply(malloc_bdev("memory", 64 * MIB))
    volume.params["base_bdev_name"] = "memory"
    # The anchor must meet this when it works too, on a disk that others keep busy.
    volume.params["anchor_timeout_ms"] = 600_000 if outcome == "waits" else 8000
    disk = format_with_sealed_data(volume)
    counter = volume.stats()["seal_counter"]

    with files_limited_to(target, 0):
        disk.write(64, content(64, 2))
        flush = disk.submit(disk.flush_command())
        wait_for(lambda: volume.stats()["anchor_errors"] >= 2, "the anchor to be tried again")
        disk.write(65, content(65, 2))
        assert disk.read(0, 66) == SEALED + content(64, 2, 2)
        if outcome == "waits":
            assert flush.status is None
        else:
            assert disk.wait(flush) != 0
        stats = volume.stats()
        assert (stats["anchor_healthy"], stats["seal_counter"]) == (False, counter)
        assert_reported_once(volume, "online", "anchor")

    wait_for(lambda: volume.stats()["anchor_healthy"], "the anchor to return")
    if outcome == "waits":
        assert disk.wait(flush) == 0
    disk.flush()
    assert volume.stats()["seal_counter"] > counter
    assert reopen(volume).read(0, 66) == SEALED + content(64, 2, 2)
