# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An lvol store on a volume, with barriers, and what a power loss leaves of it."""

import os
import shutil
import signal
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import image
from bases import Stack, assert_untroubled
from harness import machine
from harness.config import BLOCK, KIB, aio_bdev, call
from harness.process import wait_for
from harness.volume import Volume
from pages import JOURNAL_START
from test_stacking import NO_DELAY

CLUSTER = 16
SEALED_SEQ = 288


def make_store(bdev="pac", cluster=CLUSTER * BLOCK):
    return call("bdev_lvol_create_lvstore", bdev_name=bdev, lvs_name="store", cluster_sz=cluster)


def make_lvol(name, mib=4, thin=True):
    shape = {"size_in_mib": mib, "thin_provision": thin}
    return call("bdev_lvol_create", lvs_name="store", lvol_name=name, **shape)


def make_barrier(name, base=None):
    """By default, on the lvol of the same name."""
    return call("bdev_pac_barrier_create", name=name, base_bdev_name=base or f"store/{name}")


def make_snapshot(lvol, name):
    return call("bdev_lvol_snapshot", lvol_name=f"store/{lvol}", snapshot_name=name)


def make_clone(snapshot, name):
    return call("bdev_lvol_clone", snapshot_name=f"store/{snapshot}", clone_name=name)


def slow_volume(folder, target, **params):
    """Returns a volume, and a function that delays its base's I/O by some microseconds."""
    volume = Stack(folder)
    delay = call("bdev_delay_create", name=volume.base, base_bdev_name="disk", **NO_DELAY)
    volume.below = [aio_bdev("disk", volume.image), delay]
    volume.attach(target)
    volume.format(**params)

    def set_delay(us, of="write"):
        for kind in f"p99_{of}", f"avg_{of}":
            names = {"delay_bdev_name": volume.base, "latency_type": kind}
            target.call("bdev_delay_update_latency", **names, latency_us=us)

    return volume, set_delay


def reload_store(volume):
    volume.close()
    volume.open()
    volume.target.call("bdev_pac_examine", name=volume.name)


def lvol_names(target):
    return {each["name"] for each in target.call("bdev_lvol_get_lvols")}


def unsealed(volume):
    return volume.stats()["unsealed_blocks"]


def drop_unsealed(volume, keep=lambda records: 0):
    """Erase the journal records that no seal covers, but for the first keep(their number)."""
    (sealed,) = struct.unpack_from("<Q", volume.anchor.read_bytes(), SEALED_SEQ)
    with open(volume.image, "rb") as file:
        (blocks,) = struct.unpack_from("<48xI", file.read(KIB))
        file.seek(JOURNAL_START * BLOCK)
        seqs = [struct.unpack_from("<32xQ", file.read(BLOCK))[0] for _ in range(blocks)]
    # An unused block is all zeroes, and a record's place follows from its seq.
    late = sorted(seq for at, seq in enumerate(seqs) if seq > sealed and seq % blocks == at)
    lost = late[keep(len(late)) :]
    image.patch(volume.image, {JOURNAL_START + seq % blocks: image.EMPTY for seq in lost})
    return len(lost)


def lose_power(volume):
    """Returns how many journal records were lost."""
    volume.target.kill()
    machine.reboot()
    return drop_unsealed(volume)


@contextmanager
def stopped(target):
    def has_stopped():
        threads = Path(f"/proc/{target.pid}/task").glob("*/stat")
        return all(stat.read_text().rpartition(")")[2].split()[0] == "T" for stat in threads)

    os.kill(target.pid, signal.SIGSTOP)
    try:
        wait_for(has_stopped, "the target to stop")
        yield
    finally:
        os.kill(target.pid, signal.SIGCONT)


class Wreck(Volume):
    """What power losses would leave of a running volume, opened in a target of its own."""

    def __init__(self, original, start):
        folder = original.image.parent / "wreck"
        (folder / "run").mkdir(parents=True, mode=0o700)
        super().__init__(folder, 0, seal_interval_ms=0)
        shutil.copy(original.key, self.key)
        self._original, self._witnesses = original, folder / "run"
        self.target = start(env={machine.VARIABLE: str(self._witnesses)})
        self.lost_records = 0

    @contextmanager
    def now(self, keep=lambda records: 0):
        """The store is loaded within the block, and the original stands still."""
        with stopped(self._original.target):
            shutil.copy(self._original.anchor, self.anchor)
            subprocess.run(["cp", "--sparse=always", self._original.image, self.image], check=True)
            self.lost_records += drop_unsealed(self, keep)
            self.attach(self.target)
            self.open()
            self.target.call("bdev_pac_examine", name=self.name)
            yield
            assert_untroubled(self)
            self.close()
            self.detach()
        for witness in self._witnesses.iterdir():
            witness.unlink()

    def read(self, lvol, blocks):
        with self.target.connect(f"store/{lvol}") as disk:
            data = disk.read(0, blocks)
        self.target.unexport(f"store/{lvol}")
        return data


def at_each_seal(volume, wreck, action):
    """Run the action, and yield with the wreck loaded after each seal that the action makes."""
    with ThreadPoolExecutor() as pool:
        last = volume.anchor.read_bytes()
        running = pool.submit(action)
        while not running.done() or volume.anchor.read_bytes() != last:
            if volume.anchor.read_bytes() == last:
                time.sleep(0.001)
                continue
            with wreck.now():
                last = volume.anchor.read_bytes()
                yield
        running.result()
