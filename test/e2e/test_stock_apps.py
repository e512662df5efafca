# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The library in SPDK's own target, benchmark and conformance suite."""

import re

import pytest

import bases
import stock
from bases import Stack, exercise
from harness.config import BLOCK, KIB
from harness.target import SMALL_POOLS


def subsystems(target):
    return {each["subsystem"] for each in target.call("framework_get_subsystems")}


def test_spdk_tgt(folder, start):
    volume = Stack(folder)
    volume.attach(start(program=stock.program("spdk_tgt"), env=stock.preloaded()))
    volume.format()
    model = exercise(volume)
    in_stock = subsystems(volume.target)
    volume.target.terminate()

    volume.attach(start())
    volume.open()
    model.verify(volume.connect())
    assert subsystems(volume.target) == in_stock


@pytest.mark.parametrize("block_size", [512, BLOCK])
def test_bdevperf(folder, target, block_size):
    volume = Stack(folder)
    calls = [*SMALL_POOLS, *volume.prerequisites()]
    calls.append(volume.create_call(format=True, block_size=block_size))
    stock.bdevperf(folder, calls, "verify", 32, 12 * block_size, "-C", reactors=2)

    volume.attach(target)
    volume.open()
    assert any(volume.connect().read(0, 128 * KIB // block_size))


@pytest.mark.parametrize("block_size", [512, BLOCK])
def test_bdevio(folder, block_size):
    """It tests every bdev that is not claimed, which leaves the volume."""
    volume = Stack(folder)
    bases.malloc(volume)
    calls = [*SMALL_POOLS, *volume.prerequisites()]
    calls.append(volume.create_call(format=True, block_size=block_size))
    log = stock.run("bdevio", folder, calls, reactors=3)

    assert re.findall(r"Suite: bdevio tests on: (\S+)", log) == [volume.name]
    total, ran, passed = map(int, re.search(r"^ +tests +(\d+) +(\d+) +(\d+)", log, re.M).groups())
    assert total == ran == passed >= 20
