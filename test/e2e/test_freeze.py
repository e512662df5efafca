# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_freeze and bdev_pac_thaw."""

import subprocess
import sys
from functools import partial

import pytest

import image
from bases import Stack, second_base
from etcd import paused
from harness.jsonrpc import RpcError
from harness.nvme import NvmeError
from harness.paths import SCRIPTS
from harness.process import TIMEOUT, wait_for
from harness.volume import Code
from lvols import slow_volume
from model import Load, Model, content
from refusal import holdings
from snapshots import Snapshot, holds, write
from tpm import Command, code_of
from upkeep import add_key, format_and_fill, refused, send

CLUSTER_OPTIONS = {"size": 1, "tls": False}
# No wait of a test lasts as long, so nothing that a test sees can come from its end.
ENDLESS_MS = 600_000
NEW = content(0, 2, 4)


def freeze(volume, name="monday", **params):
    params = {"timeout_ms": ENDLESS_MS, **params}
    anchor = volume.anchor.with_name(name)
    volume.call("freeze", snapshot_anchor=f"file:{anchor}", **params)
    return anchor


def held_write(disk, data):
    """Start a write over the data, and show that it waits while reads go on."""
    command = disk.submit(disk.write_command(0, NEW))
    for _ in range(20):
        assert disk.read(0, 4) == data[: len(NEW)]
    assert command.status is None
    return command


@pytest.mark.parametrize(
    ("write_mode", "options"),
    [("journaled", {"reactors": 2}), ("write_back", {"flags": ["--interrupt-mode"]})],
    ids=["two reactors", "write_back with interrupts"],
)
def test_the_base_stands_still_under_load(folder, start, write_mode, options):
    volume = Stack(folder)
    volume.attach(start(**options))
    volume.format(write_mode=write_mode, seal_interval_ms=1)
    model, reading = Model(1024), volume.connect()
    load = Load(model, volume.connect(), seed=1)
    for day in ("monday", "tuesday", "wednesday"):
        load.start(300)
        floors = list(model.floor)
        anchor = freeze(volume, day)
        blocks = image.snapshot(volume.image)
        assert volume.stats()["frozen"]

        volume.call("scrub_start", compact=True)
        load.start_stalled(30, 0.1)
        reading.flush()
        model.check(0, reading.read(0, model.blocks), floors)
        assert image.changed(blocks, image.snapshot(volume.image)) == set()

        assert volume.call("thaw") is True
        assert not volume.stats()["frozen"]
    load.run(100)
    model.verify(reading)

    volume.close()
    image.restore(volume.image, blocks)
    volume.open(anchor=f"file:{anchor}", read_only=True)
    model.verify_recovery(volume.connect(), floors)


@pytest.mark.parametrize("kind", ["file", "tpm", "cluster"])
def test_only_the_frozen_state_opens_with_the_anchor(request, volume, kind):
    uri = None
    if kind == "tpm":
        uri = request.getfixturevalue(kind).uri()
    elif kind == "cluster":
        uri = request.getfixturevalue(kind).uri("monday")
    disk, data = format_and_fill(volume, 8)
    earlier = image.snapshot(volume.image)
    disk.write(8, content(8, 1))
    held = holdings(volume.target)
    snapshot = Snapshot(volume, anchor=uri)
    wait_for(lambda: not holdings(volume.target) - held, "the release of the anchor")
    disk.write(0, NEW, fua=True)
    later = image.snapshot(volume.image)
    volume.seal()

    first, second = snapshot.reader("first"), snapshot.reader("second")
    for code, other in [
        (Code.ROLLBACK, earlier),
        (Code.ANCHOR_BEHIND, later),
        (Code.ANCHOR_BEHIND, image.snapshot(volume.image)),
    ]:
        image.restore(first.image, other)
        refused(code, first.open)
    image.restore(first.image, snapshot.blocks)
    refused(Code.SNAPSHOT, first.open, read_only=False)
    refused(Code.ANCHOR_TAKEN, volume.call, "freeze", snapshot_anchor=snapshot.uri)

    first.open()
    second.open()
    assert first.call("retry") is True and first.stats()["state"] == "online"
    snapshot.clone("clone")
    for name in ("first", "second", "clone"):
        assert holds(volume.target, name, data + content(8, 1))


def test_both_bases_stand_still_and_make_one_snapshot(folder, target):
    volume = Stack(folder)
    paths = [volume.image, second_base(volume)]
    volume.attach(target)
    disk, data = format_and_fill(volume, 8)
    disk.write(8, content(8, 1))
    anchor = freeze(volume)
    copies = [image.snapshot(path) for path in paths]
    command = held_write(disk, data)
    assert [image.snapshot(path) for path in paths] == copies
    volume.call("thaw")
    assert disk.wait(command) == 0
    volume.close()

    reading = {"anchor": f"file:{anchor}", "read_only": True}
    later = [image.snapshot(path) for path in paths]
    for old, new in ((0, 1), (1, 0)):
        image.restore(paths[old], copies[old])
        image.restore(paths[new], later[new])
        refused(Code.ANCHOR_BEHIND, volume.open, **reading)
        refused(Code.ANCHOR_BEHIND, volume.open, revert_to=reading["anchor"])
    image.restore(paths[0], copies[0])
    # A bad sector that raises the stamp's counter does not make the copy a later one.
    image.patch(paths[0], {31: image.flipped(copies[0][31], 8 * 28)})
    volume.open(**reading)
    assert holds(target, "pac", data + content(8, 1))


def test_an_anchor_that_is_stored_too_late_is_removed(volume, tpm, bus):
    def await_thaw(command):
        if code_of(command) == Command.WRITE:
            wait_for(lambda: not volume.stats()["frozen"], "the freeze's timeout")
        return bus.forward(command)

    volume.format()
    with bus.answering(await_thaw):
        refused(Code.THAWED, volume.call, "freeze", snapshot_anchor=bus.uri(), timeout_ms=1500)
    assert Command.WRITE in bus.changes() and tpm.handles("nv-index") == []


def test_a_caller_that_dies_leaves_the_volume_thawed(volume):
    disk, _ = format_and_fill(volume, 4)
    anchor = volume.anchor.with_name("monday")
    request = send(
        volume.target, "freeze", name="pac", snapshot_anchor=f"file:{anchor}", timeout_ms=1500
    )
    wait_for(anchor.exists, "the snapshot's anchor")
    request.abandon()
    disk.write(0, NEW, fua=True)
    assert not volume.stats()["frozen"]
    for _ in range(2):
        assert "timeout_ms" in refused(Code.THAWED, volume.call, "thaw")

    # The late caller neither ends the next freeze, nor takes its outcome.
    following = freeze(volume, "tuesday")
    refused(Code.THAWED, volume.call, "thaw", snapshot_anchor=f"file:{anchor}")
    assert volume.stats()["frozen"]
    for _ in range(2):
        assert volume.call("thaw", snapshot_anchor=f"file:{following}") is True


def test_a_late_thaw_that_names_no_anchor_does_not_deceive_the_next_caller(volume):
    disk, _ = format_and_fill(volume, 4)
    volume.call("freeze", snapshot_anchor=f"file:{volume.anchor}.late", timeout_ms=1500)
    disk.write(0, NEW, fua=True)
    following = freeze(volume)
    volume.call("thaw")
    refused(Code.THAWED, volume.call, "thaw", snapshot_anchor=f"file:{following}")


def test_refused_freezes_hold_no_write_and_leave_no_anchor(volume, folder):
    disk, data = format_and_fill(volume, 4)
    attempt = partial(volume.call, "freeze", snapshot_anchor=f"file:{folder}/new")
    notes = folder / "notes"
    notes.write_text("not an anchor")
    assert "bdev_pac_freeze" in refused(Code.INVALID, volume.call, "thaw")
    for code, word, params in [
        (Code.INVALID, "timeout_ms", {"timeout_ms": 0}),
        (Code.INVALID, "timeout_ms", {"timeout_ms": ENDLESS_MS + 1}),
        (Code.INVALID, "memory:", {"snapshot_anchor": "memory:"}),
        (Code.INVALID, "no known kind", {"snapshot_anchor": "monday"}),
        (Code.INVALID, "own anchor", {"snapshot_anchor": volume.params["anchor"]}),
        (Code.ANCHOR_TAKEN, "exists", {"snapshot_anchor": f"file:{folder}/./pac.anchor"}),
        (Code.ANCHOR_TAKEN, "exists", {"snapshot_anchor": f"file:{notes}"}),
        (Code.ANCHOR_DOWN, "snapshot_anchor", {"snapshot_anchor": f"file:{folder}/no/folder"}),
    ]:
        assert word in refused(code, attempt, **params)
        assert not volume.stats()["frozen"]
        disk.write(0, data, fua=True)
        refused(Code.INVALID, volume.call, "thaw")
    assert notes.read_text() == "not an anchor"

    freeze(volume)
    refused(Code.BUSY, attempt)
    assert volume.call("thaw") is True
    volume.close()
    volume.open(read_only=True)
    refused(Code.READ_ONLY, attempt)
    assert not (folder / "new").exists()


def test_no_write_waits_for_an_anchor_that_hangs_and_no_delete_either(volume, tpm):
    disk, _ = format_and_fill(volume, 4, anchor_timeout_ms=ENDLESS_MS)
    with paused(tpm.process):
        request = send(volume.target, "freeze", name="pac", snapshot_anchor=tpm.uri())
        wait_for(lambda: "being frozen" in thaw_error(volume), "the freeze to begin")
        disk.write(0, NEW, fua=True)
        assert not volume.stats()["frozen"]
        volume.close()
        refused(Code.NO_DEVICE, request.result)

        volume.open(anchor_timeout_ms=2000)
        refused(Code.ANCHOR_DOWN, volume.call, "freeze", snapshot_anchor=tpm.uri())


def test_writes_go_on_while_a_freeze_seals_what_came_before_it(volume, tpm):
    volume.format(anchor=tpm.uri(), anchor_timeout_ms=ENDLESS_MS, seal_interval_ms=0)
    disk, anchor = volume.connect(), volume.anchor.with_name("monday")
    with paused(tpm.process):
        disk.write(0, content(0, 1))
        params = {"snapshot_anchor": f"file:{anchor}", "timeout_ms": ENDLESS_MS}
        request = send(volume.target, "freeze", name="pac", **params)
        wait_for(lambda: "being frozen" in thaw_error(volume), "the freeze to begin")
        for _ in range(200):
            disk.write(0, NEW)
        assert not volume.stats()["frozen"]
    request.result()
    blocks = image.snapshot(volume.image)
    assert volume.stats()["freeze_last_us"] == 0
    volume.call("thaw")
    assert volume.stats()["freeze_last_us"] > 0

    volume.close()
    image.restore(volume.image, blocks)
    volume.open(anchor=f"file:{anchor}", read_only=True)
    assert holds(volume.target, "pac", NEW)


def test_an_idle_volume_freezes_after_a_slow_seal(folder, target):
    """Nothing else may wake the update thread here, so the statistics are read only at the end."""
    volume, set_delay = slow_volume(folder, target, write_mode="write_back", seal_interval_ms=0)
    set_delay(50_000)
    volume.connect().write(0, NEW)
    for day in ("monday", "tuesday"):
        freeze(volume, day, timeout_ms=20_000)
        assert volume.call("thaw") is True
    assert volume.stats()["seal_disk_last_us"] > 10_000


def thaw_error(volume):
    with pytest.raises(RpcError) as refusal:
        volume.call("thaw")
    return str(refusal.value)


@pytest.mark.parametrize("how", ["delete", "offline", "removal", "shutdown"])
def test_closing_ends_a_freeze_at_once(volume, start, how):
    disk, data = format_and_fill(volume, 8)
    freeze(volume)
    command = held_write(disk, data)
    if how == "shutdown":
        volume.target.terminate()
        volume.attach(start())
    elif how == "removal":
        volume.target.call("bdev_aio_delete", name=volume.base)
        volume.target.apply(volume.prerequisites()[1])
    else:
        volume.call(how)
        assert disk.wait(command) == 0

    if how == "offline":
        volume.call("retry")
    else:
        volume.target.unexport("pac")
        volume.open(clients_restarted=True)
    refused(Code.INVALID, volume.call, "thaw")
    assert volume.connect().read(0, 8) in (data, NEW + data[len(NEW) :])
    write(volume.target, "pac", NEW)


def test_other_calls_wait_for_the_thaw_or_change_nothing(volume):
    disk, data = format_and_fill(volume, 8)
    add_key(volume, "new")
    anchor = freeze(volume)
    blocks = image.snapshot(volume.image)
    command = held_write(disk, data)
    assert volume.call("retry") is True
    calls = [
        send(volume.target, "seal", name="pac"),
        send(volume.target, "rekey", name="pac", key_name="new"),
        send(volume.target, "set_options", name="pac", cache_mib=3),
    ]
    with pytest.raises(TimeoutError):
        disk.wait(command, 0.3)
    assert image.changed(blocks, image.snapshot(volume.image)) == set()
    assert volume.call("thaw") is True
    for call in calls:
        call.result()
    assert disk.wait(command) == 0

    # The snapshot keeps the key that the volume had.
    volume.close()
    image.restore(volume.image, blocks)
    volume.open(anchor=f"file:{anchor}", read_only=True)
    assert holds(volume.target, "pac", data)
    with pytest.raises(NvmeError):
        write(volume.target, "pac", NEW)


def test_the_benchmark_runs():
    argv = [sys.executable, SCRIPTS / "bench_freeze.py", "--size-gib=1", "--freezes=2", "--pause=0"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=2 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()[2:]]
    assert [row[0] for row in rows] == ["paper", "worst"] and all(float(row[1]) > 0 for row in rows)
