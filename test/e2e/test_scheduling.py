# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Threads that move between reactors, and reactors that sleep."""

import os
import time
from pathlib import Path

import pytest

import bases
from bases import Stack, assert_untroubled, exercise
from harness.config import call
from harness.process import wait_for
from model import Load, Model, content
from recovery import recover

INTERRUPTS = {"flags": ["--interrupt-mode"], "spin": True}
DYNAMIC = {"calls": [call("framework_set_scheduler", name="dynamic", period=20_000)], "spin": True}
MODES = {"interrupts": INTERRUPTS, "dynamic": DYNAMIC}


def cpu_share(target):
    """Of one CPU, over half a second."""

    def used():
        fields = Path(f"/proc/{target.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before, began = used(), time.monotonic()
    time.sleep(0.5)
    return (used() - before) / (time.monotonic() - began)


def assert_asleep(target):
    """A reactor that spins on a crowded machine gets little time too, but never sleeps."""

    def sleeping():
        reactors = [
            task
            for task in Path(f"/proc/{target.pid}/task").iterdir()
            if (task / "comm").read_text().startswith("reactor")
        ]
        assert reactors
        return all("S (sleeping)" in (task / "status").read_text() for task in reactors)

    wait_for(sleeping, "every reactor to sleep")
    wait_for(lambda: cpu_share(target) < 0.1, "the target to use no CPU")


@pytest.mark.parametrize("block_size", [512, 4096])
@pytest.mark.parametrize("mode", MODES)
def test_data_and_recovery(folder, start, mode, block_size):
    """The volume is small and its cache tiny, so I/O often waits for the update thread."""
    volume = Stack(folder, cache_mib=1, queue_size=256, update_cpumask="0x3")
    bases.second_base(volume)
    volume.attach(start(reactors=2, **MODES[mode]))
    volume.format(size_mib=4, block_size=block_size)
    model = exercise(volume)

    load = Load(model, volume.connect(queues=2), seed=2, depth=32, may_fail=mode == "dynamic")
    load.start(300)
    # The dynamic scheduler may take over the CPUs' governor, and gives it back only at its exit.
    (volume.target.terminate if mode == "dynamic" else volume.target.kill)()
    load.abandon()
    recover(volume, start(reactors=2, **MODES[mode]), model)


def test_update_thread_is_moved_under_load(folder, start):
    """With this limit every thread counts as idle, and is moved to the main core."""
    volume = Stack(folder)
    target = start(reactors=2)
    volume.attach(target)
    volume.format(size_mib=4)
    model, disk = Model(1024), volume.connect(queues=2)
    load = Load(model, disk, seed=1)

    def move_to(core):
        load.start_until(lambda: volume.stats()["update_core"] == core, f"a move to core {core}")
        load.start(50)

    for _ in range(2):
        target.call("framework_set_scheduler", name="dynamic", period=20_000, load_limit=101)
        move_to(0)
        target.call("framework_set_scheduler", name="static")
        move_to(1)
    load.run(0)
    model.verify(disk)
    assert_untroubled(volume)


def test_idle_volume_sleeps_and_wakes_to_seal(folder, start):
    volume = Stack(folder, seal_interval_ms=200)
    target = start(reactors=2, **INTERRUPTS)
    volume.attach(target)
    volume.format()
    disk = volume.connect(queues=2)
    disk.write(0, content(0, 1, 500), fua=True)
    assert_asleep(target)

    # The anchor is watched, because asking for stats would wake the update thread.
    anchor = volume.anchor.read_bytes()
    disk.write(0, content(0, 2))
    wait_for(lambda: volume.anchor.read_bytes() != anchor, "a timed seal")
    assert_asleep(target)
    assert disk.read(0, 2) == content(0, 2) + content(1, 1)
