# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What a volume may hold, given what a client has seen, and a random load that checks it.

Time is a counter. A write is superseded once another write of the same block, issued after it
had completed, completes too. So for each block the model keeps a floor: the latest issue time
of a completed write. A read may return any write that had not completed before that floor.
"""

import itertools
import math
import random
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from harness.config import BLOCK
from harness.nvme import Opcode
from harness.process import TIMEOUT

MARKER = b"plaintext-marker"
STAMP = struct.Struct("<16sQQ")
ZEROES = 0
ATOMIC_BLOCKS = 32


def content(block, version, count=1, size=BLOCK):
    """Blocks that say, all the way through, where they belong and which write made them."""
    if version == ZEROES:
        return bytes(count * size)
    repeats = size // STAMP.size
    return b"".join(STAMP.pack(MARKER, at, version) * repeats for at in range(block, block + count))


def version_of(block, data):
    version = STAMP.unpack_from(data)[2]
    intact = data == content(block, version, size=len(data))
    assert intact, f"block {block} is torn, misplaced or garbage: it starts {data[:32]}"
    return version


@dataclass
class Write:
    blocks: range
    version: int
    issued: int
    # A write that failed, or was never answered, may take effect at any time.
    completed: float = math.inf


class Model:
    """The first blocks of a new volume."""

    def __init__(self, blocks, block_size=BLOCK):
        self.blocks = blocks
        self.block_size = block_size
        self._clock = itertools.count(1)
        self._settle([ZEROES] * blocks)

    def issue(self, blocks, zeroes=False):
        now = next(self._clock)
        write = Write(blocks, ZEROES if zeroes else now, now)
        for block in blocks:
            self._history[block].append(write)
        return write

    def complete(self, write, sealed=False):
        write.completed = next(self._clock)
        for block in write.blocks:
            self.floor[block] = max(self.floor[block], write.issued)
            if sealed:
                self.sealed_floor[block] = max(self.sealed_floor[block], write.issued)

    def flushed(self, floor_at_issue):
        self.sealed_floor = list(map(max, self.sealed_floor, floor_at_issue))

    def check(self, first, data, floors):
        """floors are those of the blocks read, when the read was issued. Returns the writes."""
        found, size = [], self.block_size
        for index, floor in enumerate(floors):
            block = first + index
            version = version_of(block, data[index * size : (index + 1) * size])
            writes = [write for write in self._history[block] if write.version == version]
            assert writes, f"block {block} holds version {version}, which was dropped earlier"
            write = max(writes, key=lambda write: write.completed)
            assert write.completed > floor, f"block {block} lost the write issued at {floor}"
            found.append(write)
        return found

    def verify(self, disk):
        """With nothing in flight: every completed write is there."""
        self.check(0, disk.read(0, self.blocks), self.floor)

    def verify_recovery(self, disk, floors):
        """After a crash: nothing is below floors, and the rest is a prefix of whole writes.

        From here on, only what was found counts: a dropped write must not come back.
        """
        found = self.check(0, disk.read(0, self.blocks), floors)
        # Zeroes do not say which write made them.
        survivors = [write for write in found if write.version != ZEROES]
        for write in survivors:
            whole = all(found[block].completed > write.issued for block in write.blocks)
            assert whole, f"only a part of {write} survived"
        newest = max((write.issued for write in survivors), default=0)
        for block, history in enumerate(self._history):
            floor = max((write.issued for write in history if write.completed < newest), default=0)
            assert found[block].completed > floor, f"a later write survived block {block}'s"
        self._settle([write.version for write in found])

    def _settle(self, versions):
        now = next(self._clock)
        self._history = [
            [Write(range(block, block + 1), version, 0, now)]
            for block, version in enumerate(versions)
        ]
        self.floor = [0] * self.blocks
        self.sealed_floor = [0] * self.blocks


class Load:
    """Random commands that overlap freely. The keywords are the weights of each kind."""

    def __init__(
        self, model, disk, seed, *, depth=16, read=30, write=60, fua=1, flush=2, zero=4,
        may_fail=False,
    ):  # fmt: skip
        self.failures = 0
        self._model = model
        self._disk = disk
        self._random = random.Random(seed)
        self._depth = depth
        self._may_fail = may_fail
        self._kinds = [self._read, self._write, self._write_fua, self._flush, self._zero]
        self._weights = [read, write, fua, flush, zero]
        self._on_success = {}

    def run(self, commands):
        self.start(commands)
        self._reap_until(0)

    def start(self, commands):
        """Returns with the queue full."""
        for kind in self._random.choices(self._kinds, self._weights, k=commands):
            self._reap_until(self._depth - 1)
            self._issue(kind)

    def start_until(self, condition, what):
        """Like start(), for as long as it takes."""
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, f"the load never led to {what}"
            self.start(20)

    def start_stalled(self, commands, seconds):
        """For a volume that may complete nothing: never waits for room, nor for longer."""
        for kind in self._random.choices(self._kinds, self._weights, k=commands):
            self._issue(kind)
            with suppress(TimeoutError):
                self._disk.poll(seconds / commands)
            self._reap()

    def abandon(self):
        """After a kill: take note of the completions that were already on their way."""
        with suppress(ConnectionError):
            self._reap_until(0)
        self._reap()

    def _issue(self, kind):
        command, on_success = kind()
        self._on_success[self._disk.submit(command)] = on_success

    def _reap_until(self, in_flight):
        self._reap()
        while len(self._on_success) > in_flight:
            self._disk.poll()
            self._reap()

    def _reap(self):
        for command in [command for command in self._on_success if command.status is not None]:
            on_success = self._on_success.pop(command)
            if command.status == 0:
                on_success()
            else:
                assert self._may_fail, f"{Opcode(command.opcode).name}: {command.status:#x}"
                self.failures += 1

    def _extent(self, longest=ATOMIC_BLOCKS):
        count = self._random.choice([1, 1, 2, 8, self._random.randint(1, longest)])
        count = min(count, longest, self._model.blocks)
        first = self._random.randrange(self._model.blocks - count + 1)
        return range(first, first + count)

    def _read(self):
        blocks = self._extent(self._disk.max_blocks)
        floors = self._model.floor[blocks.start : blocks.stop]
        command = self._disk.read_command(blocks.start, len(blocks))
        return command, lambda: self._model.check(blocks.start, command.data, floors)

    def _write(self, fua=False):
        blocks = self._extent(min(ATOMIC_BLOCKS, self._disk.max_blocks))
        write = self._model.issue(blocks)
        data = content(blocks.start, write.version, len(blocks), self._model.block_size)
        command = self._disk.write_command(blocks.start, data, fua)
        return command, lambda: self._model.complete(write, sealed=fua)

    def _write_fua(self):
        return self._write(fua=True)

    def _flush(self):
        floor = list(self._model.floor)
        return self._disk.flush_command(), lambda: self._model.flushed(floor)

    def _zero(self):
        blocks = self._extent(300)
        write = self._model.issue(blocks, zeroes=True)
        make = self._random.choice([self._disk.unmap_command, self._disk.write_zeroes_command])
        return make(blocks.start, len(blocks)), lambda: self._model.complete(write)
