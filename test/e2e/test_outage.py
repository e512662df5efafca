# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""An outage of a base costs only time, and so does a base that is full."""

import time
from contextlib import suppress

import pytest

import bases
import image
from bases import Stack
from harness.config import BLOCK, MIB, call
from harness.iostat import iostat
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.process import TIMEOUT, ProcessError, wait_for
from harness.volume import Code
from model import ZEROES, content
from test_faults import faulty, heal, inject

SEALED = content(0, 1, 64)
UNSEALED = content(64, 2, 8)
# Its leaf is stored, and is not cached after an open.
COLD = 960

# Which base fails which I/O, and a command that has to wait for that.
OUTAGES = {
    "data_read": ("data", "read", lambda disk: disk.read_command(0)),
    "data_write": ("data", "write", lambda disk: disk.write_command(80, content(80, 3))),
    "data_flush": ("data", "flush", lambda disk: disk.flush_command()),
    "data_all": ("data", "all", lambda disk: disk.write_command(80, content(80, 3), fua=True)),
    "meta_read": ("meta", "read", lambda disk: disk.read_command(COLD)),
    "meta_write": ("meta", "write", lambda disk: disk.write_command(80, content(80, 3))),
    "meta_flush": ("meta", "flush", lambda disk: disk.flush_command()),
    "meta_all": ("meta", "all", lambda disk: disk.write_command(80, content(80, 3), fua=True)),
}


class Patient(Stack):
    """An open volume with sealed and unsealed data, on two bases that can be made to fail."""

    def __init__(self, folder, target, name="pac", **params):
        super().__init__(folder, name, **params)
        self.meta_image = bases.second_base(self)
        self.attach(target)
        self.bdevs = {"data": faulty(target, self.base), "meta": faulty(target, f"{name}_meta")}
        self.params.update(base_bdev_name=self.bdevs["data"], meta_bdev_name=self.bdevs["meta"])
        self.format()
        disk = self.connect()
        disk.write(0, SEALED)
        disk.write(COLD, content(COLD, 1))
        self.close()
        self.open()
        self.disk = self.connect()
        self.disk.write(64, UNSEALED)

    def fail(self, base, io_type):
        inject(self.target, self.bdevs[base], io_type)

    def heal(self):
        for bdev in self.bdevs.values():
            heal(self.target, bdev)

    def meet(self, outage):
        """Begin the outage, and return a command that has run into it."""
        base, io_type, command = OUTAGES[outage]
        self.fail(base, io_type)
        command = self.disk.submit(command(self.disk))
        await_error(self, self.disk)
        return command

    def assert_whole(self):
        await_state(self, "online")
        self.disk.write(81, content(81, 4), fua=True)
        wait_for(
            lambda: self.stats()["quarantined_blocks"] == 0, "the physical blocks to come back"
        )
        wait_for(lambda: not self.stats()["last_error_active"], "the error to end")
        assert self.stats()["integrity_errors"] == 0
        self.close()
        self.open()
        disk = self.connect()
        assert disk.read(0, 72) == SEALED + UNSEALED
        assert (disk.read(81), disk.read(COLD)) == (content(81, 4), content(COLD, 1))


def listen(disk):
    """Take the answers that have come, and send the data that the target has asked for."""
    with suppress(TimeoutError):
        disk.poll(0)


def await_error(volume, disk):
    wait_for(lambda: listen(disk) or volume.stats()["io_errors"], "the base to fail an I/O")


def await_state(volume, state):
    wait_for(lambda: volume.stats()["state"] == state, f"{volume.name} to be {state}")


def await_probes(volume, base):
    """Until the volume has tried far more often than it would for a bad sector."""

    def failures():
        stats = iostat(volume.target, volume.bdevs[base])
        return sum(stats["io_error"].values())

    wait_for(lambda: failures() >= 24, "more tries")


@pytest.mark.parametrize("outage", OUTAGES)
def test_short_outage_only_delays(folder, target, outage):
    volume = Patient(folder, target)
    command = volume.meet(outage)
    await_probes(volume, OUTAGES[outage][0])
    listen(volume.disk)
    assert (command.status, volume.stats()["state"]) == (None, "online")
    volume.heal()
    assert volume.disk.wait(command) == 0
    volume.assert_whole()


def test_long_outage_fails_io_and_ends_by_itself(folder, target):
    """The volumes go through it side by side, since it has to last as long as a host waits."""
    volumes = {outage: Patient(folder, target, outage) for outage in OUTAGES}
    commands = {outage: volume.meet(outage) for outage, volume in volumes.items()}
    for outage, volume in volumes.items():
        base, io_type, _ = OUTAGES[outage]
        assert volume.disk.wait(commands[outage]) != 0
        stats = volume.stats()
        assert (stats["state"], stats["last_error_code"]) == ("failed", Code.IO)
        assert stats["last_error_active"] and time.time() - stats["last_error_time"] < TIMEOUT
        assert {"data": "the data base", "meta": "the metadata base"}[base] in stats["last_error"]
        with pytest.raises(NvmeError):
            volume.disk.write(0, content(0, 9))
        if io_type in ("write", "flush"):
            assert volume.disk.read(0, 72) == SEALED + UNSEALED
    assert "write of its block" in volumes["meta_write"].stats()["last_error"]

    for volume in volumes.values():
        volume.heal()
    for volume in volumes.values():
        volume.assert_whole()


@pytest.mark.parametrize("kind", ["data", "journal"])
def test_remote_disk_that_goes_away_and_returns(folder, start, kind):
    """Its driver fails I/O after a second without a connection, and goes on reconnecting."""
    volume = Stack(folder)
    remote = bases.start_remote(start, volume)
    timeouts = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
    bases.nvme(volume, remote, fast_io_fail_timeout_sec=1, **timeouts)
    volume.attach(start())
    volume.format()
    disk, commands = volume.connect(), []
    disk.write(0, SEALED + UNSEALED)

    def meet_outage():
        data = disk.write_command(72, content(72, 3), fua=True)
        commands.append(disk.submit(data if kind == "data" else disk.unmap_command(72, 1)))
        await_error(volume, disk)

    bases.restart_remote(start, remote, volume.base, volume.image, meet_outage)
    assert disk.wait(*commands) == 0
    disk.flush()
    assert disk.read(0, 73) == SEALED + UNSEALED + content(72, 3 if kind == "data" else ZEROES)
    assert (volume.stats()["state"], volume.stats()["integrity_errors"]) == ("online", 0)
    volume.target.terminate()


def test_write_that_is_lost_in_an_outage_stops_the_volume(folder, target):
    volume = Patient(folder, target)
    volume.disk.flush()
    anchor, before = volume.anchor.read_bytes(), image.snapshot(volume.image)
    volume.disk.write(0, content(0, 5))
    flush = volume.meet("data_flush")
    (pblock,) = {n for n, data in image.snapshot(volume.image).items() if before.get(n) != data}
    with volume.image.open("r+b") as file:
        file.seek(pblock * BLOCK)
        file.write(bytes(BLOCK))
    volume.heal()

    assert volume.disk.wait(flush) != 0
    stats = volume.stats()
    assert (stats["state"], stats["integrity_errors"]) == ("failed", 0)
    assert "lost unsealed writes" in stats["last_error"]
    assert f"block {pblock}" in stats["last_error"]
    assert volume.anchor.read_bytes() == anchor
    target.kill()


@pytest.mark.parametrize(("base", "io_type"), [("data", "all"), ("data", "write"), ("meta", "all")])
@pytest.mark.parametrize("task", ["scrub", "reencrypt"])
def test_task_outlasts_an_outage(folder, target, task, base, io_type):
    volume = Patient(folder, target)
    for block in range(1024, 9216, 256):
        volume.disk.write(block, content(block, 1, 256))
    if task == "scrub":
        volume.call("scrub_start", rate_mib=32)
    else:
        volume.call("rekey", key_name=volume.key_name, reencrypt=True)
    volume.fail(base, io_type)
    # The task may have no use for this base just now.
    write = volume.disk.submit(volume.disk.write_command(80, content(80, 3)))
    await_error(volume, volume.disk)
    await_probes(volume, base)
    time.sleep(0.5)  # in which a task that did not wait would use up its tries
    volume.heal()

    assert volume.disk.wait(write) == 0
    progress = volume.await_task(task)
    assert (progress["state"], progress["bad_blocks"]) == ("finished", 0)
    volume.assert_whole()


@pytest.mark.parametrize("ending", ["delete", "sigterm"])
def test_close_does_not_wait_for_the_base(folder, start, ending):
    volume = Patient(folder, start())
    volume.disconnect()
    volume.fail("meta", "all")
    if ending == "delete":
        with pytest.raises(RpcError, match="the metadata base") as failure:
            volume.close()
        assert failure.value.code == Code.IO
        volume.heal()
    else:
        with pytest.raises(ProcessError, match="exited with status 2;"):
            volume.target.terminate()
        volume.params.update(base_bdev_name=volume.base, meta_bdev_name="pac_meta")
        volume.attach(start())
    volume.open()
    assert volume.connect().read(0, 72) == SEALED + UNSEALED


@pytest.mark.parametrize("io_type", ["read", "write", "flush"])
def test_open_rides_out_a_blip(folder, target, io_type):
    volume = Patient(folder, target)
    volume.close()
    inject(target, volume.bdevs["meta"], io_type, num=24 if io_type == "read" else 6)
    volume.open()
    volume.disk = volume.connect()
    volume.assert_whole()


class Pool(Stack):
    """A volume on a thin lvol, whose store has one other lvol that can take all the rest."""

    def __init__(self, folder, target, **params):
        super().__init__(folder, assume_durable=True, **params)
        bases.lvol(self)
        self.attach(target)
        self.format()

    def store(self):
        (store,) = self.target.call("bdev_lvol_get_lvstores")
        return store

    def free_mib(self):
        return self.store()["free_clusters"] * self.store()["cluster_size"] // MIB

    def exhaust(self):
        """Leave less than 1 MiB, and have the volume fill that."""
        self.target.apply(
            call("bdev_lvol_create", lvs_name="store", lvol_name="hog", size_in_mib=self.free_mib())
        )
        disk = self.connect()
        while self.write_on(disk):
            self.blocks += 16

    def write_on(self, disk):
        """With no reserve, a write whose record finds no room waits."""
        write = disk.submit(disk.write_command(self.blocks, content(self.blocks, 1, 16)))

        def is_stuck():
            return "discard_passdown" not in self.params and self.has_met_full_metadata()

        wait_for(lambda: listen(disk) or write.status is not None or is_stuck(), "a write")
        return write.status == 0

    def has_met_full_metadata(self):
        return "write of metadata, or is full" in self.target.log()

    def fill(self, blocks):
        self.blocks = blocks
        self.connect().write(0, content(0, 1, blocks))

    def relieve(self):
        self.target.call("bdev_lvol_delete", name="store/hog")

    def assert_readable(self, first=0):
        count = self.blocks - first
        assert self.connect().read(first, count) == content(first, 1, count)

    def restart(self, target):
        """The next target finds the store by itself."""
        self.target.kill()
        self.below[1:] = [call("bdev_examine", name=self.base), call("bdev_wait_for_examine")]
        self.attach(target)
        self.open()


def test_volume_on_a_full_base_opens_and_waits_for_room(folder, start):
    volume = Pool(folder, start())
    volume.fill(4096)
    volume.exhaust()
    for _ in range(2):
        volume.restart(start())
        stats = volume.stats()
        assert stats["state"] == "failed"
        assert "is full" in stats["last_error"]
        volume.assert_readable()
    disk = volume.connect()
    with pytest.raises(NvmeError):
        disk.write(0, content(0, 2))

    volume.relieve()
    await_state(volume, "online")
    disk.write(0, content(0, 2))
    volume.restart(start())
    assert volume.connect().read(0) == content(0, 2)
    volume.assert_readable(1)
    bases.assert_untroubled(volume)


def test_open_volume_waits_for_room(folder, target):
    volume = Pool(folder, target)
    volume.fill(4096)
    volume.exhaust()
    disk = volume.connect()
    volume.call("scrub_start")  # ends with a checkpoint
    wait_for(volume.has_met_full_metadata, "a write of metadata to fail")
    volume.assert_readable()

    volume.relieve()
    assert volume.await_task("scrub")["state"] == "finished"
    await_state(volume, "online")
    disk.write(volume.blocks, content(volume.blocks, 1, 256), fua=True)
    volume.blocks += 256
    volume.assert_readable()


@pytest.mark.parametrize("restarted", [False, True])
def test_discards_give_space_back_on_a_full_base(folder, start, restarted):
    volume = Pool(folder, start(), discard_passdown=True)
    volume.fill(4096)
    volume.exhaust()
    if restarted:
        volume.restart(start())
    else:
        volume.seal()
    await_state(volume, "online")

    disk = volume.connect()
    disk.unmap(0, 3000)
    disk.flush()
    wait_for(lambda: volume.free_mib() >= 8, "the pool to get space back")
    disk.write(0, content(0, 2, 256), fua=True)
    assert disk.read(0, 3000) == content(0, 2, 256) + content(256, ZEROES, 3000 - 256)
    volume.assert_readable(3000)
