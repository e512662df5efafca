# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""last_error is active while its cause holds, and then stays on show with its time."""

import time
from contextlib import contextmanager

import pytest

import image
from etcd import Cluster, paused
from harness.config import BLOCK
from harness.nvme import NvmeError
from harness.process import wait_for
from harness.volume import Code
from model import content
from pages import LEAF_ENTRIES
from test_bad_leaf import filled, spoil
from test_faults import files_limited_to, format_with_sealed_data, reopen, unreadable_from
from test_outage import OUTAGES, Patient, await_probes
from test_stats import run_exporter, samples


def active(volume):
    """The error whose cause still holds, or ""."""
    stats = volume.stats()
    return stats["last_error"] if stats["last_error_active"] else ""


def exported(volume):
    return samples(run_exporter("-s", volume.target.socket, "--once").stdout)


@contextmanager
def passing_error(volume, code):
    """The block causes an error and removes the cause. The error's time is within the block."""
    started = int(time.time())
    yield
    wait_for(lambda: not active(volume), "the error to end")
    stats = volume.stats()
    assert (stats["state"], stats["last_error_code"]) == ("online", code)
    assert started <= stats["last_error_time"] <= time.time()


@contextmanager
def anchor_away(volume, disk):
    trusted = volume.anchor.parent
    trusted.rename(trusted.with_name("away"))
    disk.write(0, content(0, 1))
    flush = disk.submit(disk.flush_command())
    wait_for(lambda: "until the anchor works" in active(volume), "the anchor to fail")
    yield
    trusted.with_name("away").rename(trusted)
    assert disk.wait(flush) == 0


def give_anchor_a_folder(volume):
    volume.anchor = volume.anchor.parent / "trusted" / "anchor"
    volume.anchor.parent.mkdir()
    volume.params["anchor"] = f"file:{volume.anchor}"


def test_a_healthy_volume_has_none(volume):
    volume.format()
    stats = volume.stats()
    assert (stats["last_error_time"], stats["last_error_active"]) == (0, False)


@pytest.mark.parametrize("outage", ["data_read", "data_write", "data_flush", "meta_write"])
def test_an_outage(folder, target, outage):
    volume = Patient(folder, target)
    with passing_error(volume, Code.IO):
        command = volume.meet(outage)
        await_probes(volume, OUTAGES[outage][0])
        assert "the base failed" in active(volume)
        volume.heal()
        assert volume.disk.wait(command) == 0


def test_a_full_base(volume, target):
    format_with_sealed_data(volume)
    disk = reopen(volume)
    with passing_error(volume, Code.IO):
        with files_limited_to(target, (max(image.snapshot(volume.image)) + 1) * BLOCK):
            with pytest.raises(NvmeError):
                disk.write(0, content(0, 2))
            disk.read(0)
            assert "or is full" in active(volume)
        disk.write(0, content(0, 3))


@pytest.mark.parametrize("remedy", ["read", "scrub", "write", "discard"])
def test_a_bad_sector(volume, remedy):
    disk = format_with_sealed_data(volume)
    pblock, _ = image.write_and_locate(volume, disk, 64, content(64, 1))
    with passing_error(volume, Code.IO):
        with unreadable_from(volume.image, pblock), pytest.raises(NvmeError):
            disk.read(64)
        disk.read(0)
        assert f"sector {pblock} " in active(volume)
        {
            "read": lambda: disk.read(64),
            "scrub": volume.scrub,
            "write": lambda: disk.write(64, content(64, 2)),
            "discard": lambda: disk.unmap(64, 1),
        }[remedy]()
        volume.seal()


def test_a_damaged_leaf(folder, start):
    specimen = filled(folder, start, 4, range(2 * LEAF_ENTRIES))
    heal = spoil(specimen, specimen.survey.pages[0, 1], "flipped")
    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        with passing_error(volume, Code.BAD_PAGE):
            specimen.write(disk, 100)
            volume.seal()
            assert "a page of the tree is damaged" in active(volume)
            heal()
            disk.read(101)
            volume.seal()


def test_an_anchor_that_is_away_in_the_stats_and_the_exporter(volume):
    give_anchor_a_folder(volume)
    disk = format_with_sealed_data(volume)
    with passing_error(volume, Code.ANCHOR_DOWN), anchor_away(volume, disk):
        assert exported(volume)["pac_last_error_active", "pac"] == 1
    found, stats = exported(volume), volume.stats()
    assert found["pac_last_error_active", "pac"] == 0
    assert found["pac_last_error_code", "pac"] == Code.ANCHOR_DOWN
    assert abs(found["pac_last_error_timestamp_seconds", "pac"] - stats["last_error_time"]) <= 1


def test_a_deleted_record_is_over_once_it_is_found(volume):
    disk = format_with_sealed_data(volume)
    with passing_error(volume, Code.ANCHOR_MISSING):
        volume.anchor.unlink()
        disk.write(0, content(0, 2), fua=True)


def test_an_error_that_has_passed_does_not_hide_one_that_remains(volume):
    give_anchor_a_folder(volume)
    disk = format_with_sealed_data(volume)
    pblock, _ = image.write_and_locate(volume, disk, 64, content(64, 1))
    with unreadable_from(volume.image, pblock), pytest.raises(NvmeError):
        disk.read(64)
    with anchor_away(volume, disk):
        pass
    assert f"sector {pblock} " in active(volume)


def test_a_lapsed_lease_is_a_state(volume, folder):
    with Cluster(folder, size=1, tls=False) as cluster:
        volume.format(anchor=cluster.uri("pac"), lease_ms=1500)
        disk = volume.connect()
        with passing_error(volume, Code.ANCHOR_DOWN):
            with paused(cluster.members[0]):
                wait_for(lambda: volume.stats()["state"] == "lease_lapsed", "the lease to lapse")
                with pytest.raises(NvmeError):
                    disk.read(0)
                assert "anchor" in active(volume)
                found = exported(volume)
                assert found["pac_state", "lease_lapsed", "pac"] == 1
                assert found["pac_state", "online", "pac"] == 0
            wait_for(lambda: volume.stats()["state"] == "online", "the lease to be confirmed")
        volume.close()
