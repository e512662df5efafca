# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_open_view: a reader sees one instant of a volume, and the volume always comes first."""

import os
import resource
import shutil
import signal
import socket
import struct
from contextlib import ExitStack, suppress

import pytest

import bases
from bases import Stack, assert_untroubled
from ending import stop
from harness.config import BLOCK, KIB, MIB
from harness.paths import BUILD
from harness.process import TIMEOUT, Process, ProcessError, wait_for
from harness.volume import Code
from model import MARKER, Load, Model, content, version_of
from test_discard import unmaps
from test_faults import faulty, heal, inject
from test_retry import lose_a_write
from upkeep import add_key, refused, resize_base

BLOCKS = 2048
HELLO = struct.Struct("<8s2Q512s")
FRAME = struct.Struct("<2I3Q")
READ, FORGET, READ_FAILED, OLD, LOST = range(1, 6)


class Reader(Process):
    """view_reader.c, which is opening its view when the constructor returns."""

    def __init__(self, volume):
        folder = volume.image.parent
        argv = [BUILD / "test" / "view_reader", volume.target.socket, volume.name, volume.key]
        super().__init__(argv, folder)
        self._plain = folder / "plain"

    def says(self, word):
        if word in self.log().splitlines():
            return True
        self.check_running()
        return False

    def reach(self, word):
        wait_for(lambda: self.says(word), f"the reader to say {word}")
        return self

    def send(self, number=signal.SIGUSR1):
        os.kill(self.pid, number)

    def close(self):
        """After "read". Returns what the volume held."""
        self.send()
        self.wait()
        return self._plain.read_bytes()

    def finish(self):
        """After "open". Returns what the volume held."""
        self.send()
        return self.reach("read").close()

    def assert_fails(self, cause):
        with pytest.raises(ProcessError, match=f"(?s)status 1;.*{cause}"):
            self.finish()


@pytest.fixture
def read():
    """read(volume) gives a new Reader."""
    with ExitStack() as readers:
        yield lambda volume: readers.enter_context(Reader(volume))


def overwrite(disk, *versions):
    """Each flush frees the physical blocks of the version before, which the next one reuses."""
    for version in versions:
        disk.write(0, content(0, version, BLOCKS))
        disk.flush()


def filled(volume, **params):
    """Returns a connection to a new volume that holds version 1, and has little other room."""
    volume.format(size_mib=BLOCKS * BLOCK // MIB, force=True, **params)
    disk = volume.connect(queues=2)
    overwrite(disk, 1)
    return disk


def await_end(volume, cause, count=1):
    line = f"the view has ended: {cause}"
    wait_for(lambda: volume.target.log().count(line) >= count, "the end of the view")


def assert_serves_another(volume, disk, read):
    overwrite(disk, 9)
    reader = read(volume).reach("open")
    overwrite(disk, 10)
    assert reader.finish() == content(0, 9, BLOCKS)


@pytest.mark.parametrize("shape", ["one base", "two bases", "interrupt mode"])
def test_view_holds_one_instant_under_load(folder, start, read, shape):
    volume = Stack(folder, discard_passdown=True)
    bases.aio(volume, fallocate=True)
    if shape == "two bases":
        bases.second_base(volume)
    volume.attach(start(reactors=2, flags=["--interrupt-mode"] * (shape == "interrupt mode")))
    disk = filled(volume, **{"tree": "dmt"} if shape == "two bases" else {})
    model = Model(BLOCKS)
    first = model.issue(range(BLOCKS))
    overwrite(disk, first.version)
    model.complete(first)
    load = Load(model, disk, seed=1, depth=32, read=5, flush=5, zero=2)
    load.start(100)

    floors = list(model.floor)
    reader = read(volume)
    load.start_until(lambda: reader.says("open"), "an open view")
    too_late = model.issue(range(0)).version
    unmapped = unmaps(volume)
    load.start(600)
    load.start_until(lambda: unmaps(volume) > unmapped, "an unmap of the base")
    volume.seal()
    reader.send()
    load.start_until(lambda: reader.says("read"), "the end of the reading")
    load.run(20)

    plain = reader.close()
    model.check(0, plain, floors)
    blocks = (plain[at : at + BLOCK] for at in range(0, len(plain), BLOCK))
    assert max(version_of(*block) for block in enumerate(blocks)) < too_late
    model.verify(disk)
    assert_untroubled(volume)


def test_view_outlasts_a_discard_of_everything(folder, target, read):
    volume = Stack(folder, discard_passdown=True)
    bases.aio(volume, fallocate=True)
    volume.attach(target)
    disk = filled(volume)
    reader, used = read(volume).reach("open"), volume.image.stat().st_blocks
    disk.unmap(0, BLOCKS)
    volume.seal()
    wait_for(lambda: volume.image.stat().st_blocks < used // 2, "the base to shrink")
    assert reader.finish() == content(0, 1, BLOCKS)


def test_view_outlasts_a_growth_a_reencryption_and_a_reset(volume, read):
    disk = filled(volume)
    reader = read(volume).reach("open")
    resize_base(volume, 96 * MIB)
    volume.call("grow", size_mib=64)
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    volume.await_task("reencrypt")
    disk.reset()
    overwrite(volume.connect(), 2, 3)
    assert reader.finish() == content(0, 1, BLOCKS)
    assert_untroubled(volume)


def test_a_stopped_reader_loses_its_view(volume, read):
    disk = filled(volume)
    reader = read(volume).reach("open")
    reader.send(signal.SIGSTOP)
    overwrite(disk, 2, 3, 4)
    await_end(volume, "its reader was stopped")
    reader.send(signal.SIGCONT)
    reader.assert_fails("because its reader was stopped or too slow")
    assert_serves_another(volume, disk, read)
    assert_untroubled(volume)


def test_writes_do_not_wait_for_forgotten_blocks(volume, read):
    disk = filled(volume)
    reader = read(volume).reach("open")
    reader.send()
    reader.reach("read").send(signal.SIGSTOP)
    overwrite(disk, 2, 3, 4)
    reader.send(signal.SIGCONT)
    assert reader.close() == content(0, 1, BLOCKS)


def test_a_killed_reader_frees_the_writes_and_leaves_nothing(folder, volume, read):
    disk, model = filled(volume), Model(BLOCKS)
    disk.unmap(0, BLOCKS)
    places = folder, volume.target.socket.parent
    files = [set(place.iterdir()) for place in places]
    reader = read(volume).reach("open")
    reader.send(signal.SIGSTOP)
    load = Load(model, disk, seed=1, read=0, zero=0)
    load.start_stalled(100, 0.3)
    reader.kill()
    load.run(100)
    await_end(volume, "")
    model.verify(disk)
    assert [set(place.iterdir()) for place in places] == files
    assert_serves_another(volume, disk, read)
    assert_untroubled(volume)


def test_a_full_spill_file_ends_the_view(volume, read):
    disk = filled(volume)
    reader = read(volume).reach("open")
    resource.prlimit(reader.pid, resource.RLIMIT_FSIZE, (64 * KIB, 64 * KIB))
    overwrite(disk, 2, 3, 4)
    await_end(volume, "its reader has closed it")
    reader.assert_fails("cannot write the spill file")
    assert_untroubled(volume)


def test_a_block_that_cannot_be_preserved_ends_the_view(volume, target, read):
    base = volume.params["base_bdev_name"] = faulty(target, volume.base)
    disk = filled(volume)
    reader = read(volume).reach("open")
    inject(target, base, "read")
    disk.write(0, content(0, 2))
    await_end(volume, f"base '{base}' has failed a read")
    heal(target, base)
    reader.assert_fails("has failed a read at block")
    assert disk.read(0) == content(0, 2)
    assert_serves_another(volume, disk, read)


def test_a_write_waits_for_the_read_of_its_old_block_but_not_for_ever(volume, target, read):
    base = volume.params["base_bdev_name"] = faulty(target, volume.base)
    disk = filled(volume)
    reader = read(volume).reach("open")
    inject(target, base, "read", "pending", num=1)
    disk.write(0, content(0, 2), fua=True)
    assert "the view has ended: a base has not answered" in target.log()
    disk.reset()
    reader.assert_fails("a base has not answered a read in time")
    assert_serves_another(volume, volume.connect(), read)


@pytest.mark.parametrize("how", ["delete", "removal", "shutdown"])
def test_closing_the_volume_ends_the_view(volume, target, start, read, how):
    disk = filled(volume)
    reader = read(volume).reach("open")
    overwrite(disk, 2)
    volume.disconnect()
    target.unexport(volume.name)
    if how == "removal":
        target.call("bdev_aio_delete", name=volume.base)
    elif how == "delete":
        volume.call("delete")
    stop(target)
    reader.assert_fails("because the volume is closing")
    volume.attach(start())
    volume.open()
    assert volume.connect().read(0, BLOCKS) == content(0, 2, BLOCKS)


def test_a_retry_ends_the_view(volume, target, read):
    volume.params["base_bdev_name"] = faulty(target, volume.base)
    disk = filled(volume)
    reader = read(volume).reach("open")
    lose_a_write(volume, disk)
    volume.call("retry", clients_restarted=True)
    reader.assert_fails("because the volume is closing")
    assert_serves_another(volume, disk, read)


def test_one_view_at_a_time_and_none_during_a_freeze(folder, volume, read):
    disk = filled(volume)
    first = read(volume).reach("open")
    with pytest.raises(ProcessError, match="is being backed up already"):
        read(volume).reach("open")
    overwrite(disk, 2)
    volume.call("freeze", snapshot_anchor=f"file:{folder}/snapshot", timeout_ms=60_000)
    assert first.finish() == content(0, 1, BLOCKS)
    with pytest.raises(ProcessError, match="is frozen"):
        read(volume).reach("open")
    volume.call("thaw")
    assert_serves_another(volume, disk, read)


def test_only_the_owner_of_the_rpc_socket_can_reach_the_readers(volume, target, read):
    filled(volume)
    place = target.socket.parent
    # In a user namespace there is no other user to give the target's files to.
    with suppress(OSError):
        for path in (place, target.socket):
            shutil.chown(path, "nobody")
    os.kill(target.pid, signal.SIGSTOP)
    try:
        reader = read(volume)
        (path,) = wait_for(lambda: reader.check_running() or list(place.glob("view.*")), "a socket")
        assert (path.owner(), path.stat().st_mode & 0o777) == (target.socket.owner(), 0o600)
    finally:
        os.kill(target.pid, signal.SIGCONT)
    assert reader.reach("open").finish() == content(0, 1, BLOCKS)


def connected(volume):
    """The reader's end of a new view."""
    path = volume.image.with_name("view.sock")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        volume.call("open_view", socket=str(path))
        path.unlink()
        link = listener.accept()[0]
    link.settimeout(TIMEOUT)
    with link:
        return link.makefile("rwb")


def test_only_the_base_and_the_record_cross_the_socket(volume):
    filled(volume)
    with connected(volume) as link:
        magic, blocks, meta_blocks, record = HELLO.unpack(link.read(HELLO.size))
        assert (magic, blocks * BLOCK, meta_blocks) == (b"PACVIEW1", 64 * MIB, 0)
        assert record.startswith(b"PACSEAL")
        seen = bytearray(record)
        for block in range(0, blocks, 32):
            link.write(FRAME.pack(READ, 0, block, 32, 7))
            link.flush()
            while (frame := FRAME.unpack(link.read(FRAME.size)))[0] == OLD:
                seen += link.read(frame[3] * BLOCK)
            assert frame == (READ, 0, block, 32, 7)
            seen += link.read(32 * BLOCK)
    assert len(seen) - seen.count(0) > 0.9 * BLOCKS * BLOCK
    assert MARKER not in seen
    assert volume.key.read_bytes() not in seen


def test_bad_calls_and_requests_leave_the_volume_alone(folder, volume, read):
    def call(**params):
        return volume.call("open_view", **params)

    refused(Code.NO_DEVICE, call, socket=str(folder / "none"))
    disk = filled(volume)
    assert "socket" in refused(Code.INVALID, call)
    assert "absolute" in refused(Code.INVALID, call, socket="view.sock")
    assert "at most 107 bytes" in refused(Code.INVALID, call, socket=f"{folder}/{'x' * 200}")
    assert "cannot connect" in refused(Code.INVALID, call, socket=str(folder / "none"))

    end, most = 64 * MIB // BLOCK, 2**64 - 1
    for request in [
        (READ, 0, 0, 0), (READ, 0, 0, 33), (READ, 0, end - 1, 2), (READ, 1, 0, 1), (READ, 2, 0, 1),
        (FORGET, 0, most, 2), (FORGET, 0, 1, most), (OLD, 0, 0, 1),
    ]:  # fmt: skip
        with connected(volume) as link:
            link.write(FRAME.pack(*request, 0))
            link.flush()
            assert link.read().endswith(b"a request that is not valid")
    assert_serves_another(volume, disk, read)
    assert_untroubled(volume)
