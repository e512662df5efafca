# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A volume shares things: its disk with other partitions, its core, and its process."""

import resource
from concurrent.futures import ThreadPoolExecutor

from bases import assert_untroubled
from harness.config import MIB
from harness.volume import Volume
from model import Load, Model


def test_a_reset_of_another_partition_fails_nothing(folder, start):
    """It resets the whole disk, and SPDK aborts whatever is submitted meanwhile."""
    volume = Volume(folder, 64 * MIB)
    target = start(reactors=2)
    volume.attach(target)
    ours, theirs = target.call("bdev_split_create", base_bdev=volume.base, split_count=2)
    volume.format(base_bdev_name=ours)
    model = Model(1024)
    load = Load(model, volume.connect(queues=2), seed=1, depth=32, flush=10)
    neighbours = [target.connect(theirs)]

    def reset():
        for _ in range(12):
            neighbours.pop().reset()
            neighbours.append(target.connect(theirs))

    with ThreadPoolExecutor(1) as pool:
        resets = pool.submit(reset)
        load.start_until(resets.done, "the last reset")
        resets.result()
    neighbours.pop().close()
    load.run(20)
    model.verify(volume.connect())
    assert_untroubled(volume)


def test_the_update_thread_shares_a_sleeping_main_core(folder, start):
    volume = Volume(folder, 64 * MIB)
    target = start(flags=["--interrupt-mode"])
    volume.attach(target)
    volume.format()
    Load(Model(1024), volume.connect(), seed=2).run(100)
    assert "could not start" not in target.log()
    assert_untroubled(volume)


def test_the_target_dumps_no_core(target):
    assert resource.prlimit(target.pid, resource.RLIMIT_CORE) in ((0, 0), (1, 1))
