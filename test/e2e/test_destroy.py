# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_destroy."""

import uuid

import bases
import image
from bases import Stack, assert_untroubled
from harness.config import MIB, malloc_bdev
from harness.process import wait_for
from harness.volume import Code, Volume
from model import Load, Model
from refusal import assert_refused, holdings
from test_faults import files_limited_to
from test_refusals import set_anchor_state
from upkeep import TRIPWIRE, format_and_fill, refused, reopened


def destroy(volume):
    return volume.call("destroy", uuid=volume.stats()["uuid"])


def test_under_load_nothing_of_it_stays(folder, start):
    volume = Stack(folder)
    meta = bases.second_base(volume)
    target = start(reactors=2)
    volume.attach(target)
    held = holdings(target)
    volume.format()
    header, anchor = image.snapshot(meta)[0], volume.anchor.read_bytes()
    load = Load(Model(1024), volume.connect(queues=2), seed=1, may_fail=True)
    load.start(200)
    assert destroy(volume) is True
    load.run(20)
    assert load.failures > 0
    volume.disconnect()
    target.unexport(volume.name)

    assert (target.call("bdev_pac_get_stats"), volume.anchor.exists()) == ([], False)
    assert header not in image.snapshot(meta).values()
    wait_for(lambda: not holdings(target) - held, "the release of all that the volume held")
    assert_refused(volume, Code.ANCHOR_MISSING)
    # A copy of the anchor is no way back, since the wrapped key is gone.
    volume.anchor.write_bytes(anchor)
    assert_refused(volume, Code.NOT_A_VOLUME)
    volume.anchor.unlink()

    volume.format()
    bases.exercise(volume)


def test_refusals_leave_it_serving(volume, target):
    disk, data = format_and_fill(volume, 8)
    own = volume.stats()["uuid"]
    (base,) = target.call("bdev_get_bdevs", name=volume.base)
    assert "uuid is required" in refused(Code.INVALID, volume.call, "destroy")
    for wrong in (str(uuid.uuid4()), str(uuid.UUID(int=0)), own[:-1], ""):
        assert own not in refused(Code.INVALID, volume.call, "destroy", uuid=wrong)
    refused(Code.NO_DEVICE, target.call, "bdev_pac_destroy", name=volume.base, uuid=base["uuid"])
    assert disk.read(0, 8) == data

    disk = reopened(volume, read_only=True)
    refused(Code.READ_ONLY, destroy, volume)
    assert disk.read(0, 8) == data
    assert_untroubled(volume)
    reopened(volume)
    assert volume.call("destroy", uuid=own.upper())


def test_a_volume_whose_format_finished_a_destroy_is_destroyed_too(volume):
    destroying = 4
    volume.format()
    volume.call("delete")
    set_anchor_state(volume, lambda _: destroying)
    volume.format()
    anchor = volume.anchor.read_bytes()

    assert destroy(volume) is True
    assert not volume.anchor.exists()
    volume.anchor.write_bytes(anchor)
    assert_refused(volume, Code.NOT_A_VOLUME)


def test_waiting_volume_is_not_reported_as_gone(volume):
    own = str(uuid.uuid4())
    volume.open(base_bdev_name="later", wait_for_base=True, uuid=own)
    assert "waiting" in refused(Code.BUSY, volume.call, "destroy", uuid=own)
    assert volume.stats()["state"] == "waiting"


def test_refused_while_the_anchor_is_down(volume, target):
    target.apply(malloc_bdev("memory", 64 * MIB))
    disk, data = format_and_fill(volume, 8, base_bdev_name="memory")
    with files_limited_to(target, 0):
        disk.write(0, data)
        flush = disk.submit(disk.flush_command())
        wait_for(lambda: not volume.stats()["anchor_healthy"], "the anchor to fail")
        refused(Code.ANCHOR_DOWN, destroy, volume)
        assert disk.read(0, 8) == data
    assert disk.wait(flush) == 0
    assert destroy(volume)


def test_failure_in_the_middle_says_how_to_go_on(folder, start):
    """The base is in memory, so the steps are the anchor's: the first marks the record."""
    target = start(calls=[malloc_bdev("memory", 16 * MIB)], env=TRIPWIRE)
    volume = Volume(folder, MIB, base_bdev_name="memory")
    volume.attach(target)
    volume.format(anchor_timeout_ms=2000)
    target.call("tripwire_arm", step=1, fail=True)
    assert "opening it tells" in refused(Code.UNDECIDED, destroy, volume)

    target.call("tripwire_arm", step=0)
    refused(Code.DESTROYED, volume.open)
    assert not volume.anchor.exists()
