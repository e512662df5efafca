# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Requests as a vhost guest makes them: very large, scattered, or naming one page many times."""

import random

import pytest

import bases
from bases import Stack, assert_untroubled
from harness.config import BLOCK, MIB
from model import content

BLOCKS = 4 * MIB // BLOCK
FIRST = 3


def on_nvme_with_digests(volume, start):
    bases.nvme(volume, bases.start_remote(start, volume), hdgst=True, ddgst=True)


KINDS = {
    "aio": lambda volume, start: bases.aio(volume),
    "boundary": lambda volume, start: bases.malloc(volume, 512, optimal_io_boundary=5),
    "raid0": lambda volume, start: bases.raid(volume, "raid0"),
    "nvme_digests": on_nvme_with_digests,
}


@pytest.fixture(params=KINDS)
def volume(request, folder, start):
    volume = Stack(folder)
    KINDS[request.param](volume, start)
    volume.attach(start(env=bases.PROBE))
    volume.format()
    return volume


def transfer(volume, write, memory, pieces):
    """A piece is an offset in memory, a length, and how often it repeats. Returns the memory."""
    path = volume.image.with_name("memory")
    path.write_bytes(memory)
    volume.target.call(
        "probe_io", name=volume.name, write=write, offset=FIRST * BLOCK, memory=str(path),
        pieces=[number for piece in pieces for number in piece],
    )  # fmt: skip
    return path.read_bytes()


def scattered(rng, count, unit):
    """Pieces that cover 4 MiB of memory once, in any order, cut at multiples of unit."""
    cuts = sorted(rng.sample(range(unit, 4 * MIB, unit), count - 1))
    pieces = [(at, end - at, 1) for at, end in zip([0, *cuts], [*cuts, 4 * MIB], strict=True)]
    rng.shuffle(pieces)
    return pieces


def gathered(memory, pieces):
    return b"".join(memory[at : at + length] * times for at, length, times in pieces)


def test_requests_of_four_mebibytes(volume):
    rng = random.Random(1)
    layouts = [[(0, 4 * MIB, 1)], [(1, 4 * MIB, 1)]]
    layouts += [scattered(rng, 300, unit) for unit in (BLOCK, 512, 1)]
    for written in layouts:
        memory = rng.randbytes(4 * MIB + 1)
        assert transfer(volume, True, memory, written) == memory
        for read in (written, rng.choice(layouts)):
            found = gathered(transfer(volume, False, bytes(len(memory)), read), read)
            assert found == gathered(memory, written)
    assert_untroubled(volume)


def test_reads_that_repeat_a_page(volume):
    """Windows sends what it does not want of a read to one spare page, here the first."""
    data = content(FIRST, 1, BLOCKS)
    transfer(volume, True, data, [(0, len(data), 1)])
    blocks = [data[at : at + BLOCK] for at in range(0, len(data), BLOCK)]

    for gaps in ([2], [1] * 15, [30], [0, 7, 40, 3], [BLOCKS - 2]):
        pieces, wanted = [(BLOCK, BLOCK, 1)], [0]
        for gap in gaps:
            wanted.append(wanted[-1] + gap + 1)
            pieces += [(0, BLOCK, gap), (len(wanted) * BLOCK, BLOCK, 1)]
        memory = transfer(volume, False, bytes((1 + len(wanted)) * BLOCK), pieces)
        assert memory[BLOCK:] == b"".join(blocks[index] for index in wanted)
        assert memory[:BLOCK] in [blocks[i] for i in range(wanted[-1]) if i not in wanted]

    page = content(0, 2)
    transfer(volume, True, page, [(0, BLOCK, BLOCKS)])
    assert transfer(volume, False, bytes(4 * MIB), [(0, 4 * MIB, 1)]) == page * BLOCKS
    assert_untroubled(volume)
