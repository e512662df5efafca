# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Opens with read_only: of a volume itself, and of a snapshot that many readers share."""

import uuid

import pytest

import bases
import image
import pacctl
from bases import Stack
from harness.config import BLOCK
from harness.iostat import iostat
from harness.nvme import NvmeError
from harness.volume import Code, Volume
from model import content
from refusal import assert_refused, files_in
from snapshots import Snapshot, bdev_uuid, holds
from takeover import start_on_another_machine
from test_base_fence import is_reserved
from upkeep import format_and_fill, refused, settings


def attach_read_only(target, name, path):
    target.call("bdev_aio_create", name=name, filename=str(path), block_size=BLOCK, readonly=True)


def test_a_crashed_volume_opens_on_a_read_only_base_and_nothing_is_written(volume, start, folder):
    disk, data = format_and_fill(volume, 8)
    disk.write(8, content(8, 1), fua=True)
    disk.write(9, content(9, 1))
    volume.target.kill()
    volume.target = target = start()
    target.apply(volume.prerequisites()[0])
    attach_read_only(target, volume.base, volume.image)
    assert_refused(volume, Code.UNSUPPORTED, "read-only", "read_only")

    before, written = files_in(folder), volume.anchor.stat().st_mtime_ns
    volume.open(read_only=True, discard_passdown=True)
    disk = volume.connect()
    assert disk.read(0, 10) == data + content(8, 1, 2)
    # The last write is not sealed, and a reader cannot make it so.
    with pytest.raises(NvmeError):
        disk.flush()
    assert volume.scrub()["bad_blocks"] == 0
    assert volume.stats()["state"] == "online" and not settings(volume)["snapshot"]
    volume.close()
    counts = iostat(target, volume.base)
    assert (counts["num_write_ops"], counts["num_unmap_ops"]) == (0, 0)
    assert files_in(folder) == before and volume.anchor.stat().st_mtime_ns == written


def test_a_reader_of_a_volumes_own_anchor_excludes_writers(volume, start, folder):
    format_and_fill(volume, 4)
    volume.close()
    volume.open(read_only=True)
    rival = Volume(folder, volume.image.stat().st_size, "rival", anchor=volume.params["anchor"])
    rival.key = volume.key
    image.restore(rival.image, image.snapshot(volume.image))
    rival.attach(start())
    for read_only in (False, True):
        refused(Code.IN_USE, rival.open, read_only=read_only)
    volume.close()
    rival.open()


def test_readers_share_a_snapshot_beside_its_origin(volume, start):
    disk, data = format_and_fill(volume, 8)
    snapshot = Snapshot(volume)
    disk.write(0, content(0, 2, 8), fua=True)
    reader = snapshot.reader("reader")
    record, written = snapshot.anchor.read_bytes(), snapshot.anchor.stat().st_mtime_ns
    snapshot.anchor.chmod(0o400)
    here, there, chosen = volume.target, start(), str(uuid.uuid4())
    there.apply(volume.prerequisites()[0])
    attach_read_only(there, reader.base, reader.image)

    reader.open()
    reader.open(name="second")
    reader.open(name="third", uuid=chosen)
    there.apply(reader.create_call())
    for target, name in [(here, "reader"), (here, "second"), (here, "third"), (there, "reader")]:
        assert holds(target, name, data)
    assert holds(here, "pac", content(0, 2, 8))
    reader.connect().flush()

    uuids = [bdev_uuid(here, name) for name in ("pac", "reader", "second", "third")]
    assert len(set(uuids)) == 4 and uuids[3] == chosen and bdev_uuid(there, "reader") == uuids[1]
    refused(Code.CONFLICT, reader.open, name="fourth", uuid=uuids[0])
    refused(Code.NAME_TAKEN, reader.open)
    refused(Code.BASE_CLAIMED, here.call, "bdev_pac_examine", name=reader.base)
    assert reader.stats()["snapshot"] and settings(reader)["snapshot"]
    assert not volume.stats()["snapshot"]

    reader.call("offline")
    reader.call("retry")
    assert bdev_uuid(here, "reader") == uuids[1] and holds(here, "reader", data)
    assert (snapshot.anchor.read_bytes(), snapshot.anchor.stat().st_mtime_ns) == (record, written)
    assert image.snapshot(reader.image) == snapshot.blocks


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same target", "another target"])
def test_a_snapshots_readers_keep_writers_off_its_base(volume, start, elsewhere):
    format_and_fill(volume, 4)
    snapshot = Snapshot(volume)
    reader = snapshot.reader("reader")
    reader.open()
    target = volume.target
    if elsewhere:
        target = start()
        target.apply(volume.prerequisites()[0], *reader.prerequisites())
    own = {"key_name": reader.key_name, "anchor": f"file:{reader.anchor}", "read_only": False}
    clone = reader.create_call(name="clone", **own, **snapshot.cloning())
    refused(Code.IN_USE if elsewhere else Code.BASE_CLAIMED, target.apply, clone)
    assert image.snapshot(reader.image) == snapshot.blocks and not reader.anchor.exists()
    reader.close()
    target.apply(clone)


def test_pacctl_reads_a_snapshot_beside_a_target_and_cannot_change_it(volume):
    _, data = format_and_fill(volume, 4, size_mib=4)
    snapshot = Snapshot(volume)
    reader = snapshot.reader("reader")
    volume.target.call("bdev_aio_delete", name=reader.base)
    attach_read_only(volume.target, reader.base, reader.image)
    reader.open()
    base = ["-b", reader.image, "-k", volume.key]
    assert pacctl.run("export", *base, "-a", snapshot.uri, "-").stdout.startswith(data)
    revert = ["revert", *base, "--snapshot-anchor", snapshot.uri, "-a", f"file:{reader.anchor}"]
    pacctl.refused(volume.image.parent, pacctl.Status.IN_USE, Code.IN_USE, *revert)


def test_readers_on_two_nodes_take_no_reservation(folder, start):
    volume = Stack(folder)
    volume.attach(start())
    _, data = format_and_fill(volume, 4)
    snapshot = Snapshot(volume)
    volume.target.terminate()
    image.restore(volume.image, snapshot.blocks)
    remote = bases.start_remote(start, volume)
    bases.nvme(volume, remote)
    nodes = [start(), start_on_another_machine(start, folder)]
    for node in nodes:
        volume.attach(node)
        volume.open(anchor=snapshot.uri, read_only=True)
    assert not is_reserved(*remote.export(volume.base))
    for node in nodes:
        assert holds(node, "pac", data)
        node.terminate()
