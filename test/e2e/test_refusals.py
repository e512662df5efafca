# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Each error code of docs/rpc.md leaves every base, anchor and witness as it was.

A case gets a volume as a kill has left it, so that an open which got too far would have work to do.
It prepares a mistake, and yields each call that must be refused. The case's mark gives the code.
"""

import hashlib
import re
import resource
import shutil
import struct
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import image
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.machine import own_runtime_dir
from harness.paths import SCRIPTS
from harness.volume import Code, Volume
from model import content
from pages import Tree, write_each_leaf
from refusal import files_in
from snapshots import Snapshot
from takeover import abandon_on_another_machine, lose_a_completed_write
from test_faults import faulty, inject
from upkeep import add_key, format_and_fill, refused, resize_base

# These report work that has begun.
NOT_REFUSALS = {Code.DESTROYED, Code.UNDECIDED}
HEADERS = [0, 16]
CASES = []


def case(code):
    return lambda function: CASES.append(pytest.param(code, function, id=function.__name__))


class Scene:
    """Makes volumes in one folder, and takes them out of the shared target afterwards."""

    def __init__(self, folder, target, start):
        self.folder, self.target, self.start = folder, target, start
        self.volumes = []

    def unattached(self):
        name = f"pac{self.folder.suffix}_{len(self.volumes)}"
        self.volumes.append(Volume(self.folder, 16 * MIB, name, seal_interval_ms=0))
        return self.volumes[-1]

    def blank(self):
        volume = self.unattached()
        volume.attach(self.target)
        return volume

    def crashed(self):
        """It has a checkpoint, a sealed record and an unsealed one."""
        volume = self.blank()
        disk, _ = format_and_fill(volume, 8, size_mib=4)
        disk.write(1, content(1, 2), fua=True)
        disk.write(2, content(2, 2))
        backup = image.Backup(volume)
        volume.close()
        backup.restore()
        return volume

    def copy(self, volume):
        """The same volume under another name, with its own base and anchor."""
        copy = self.blank()
        image.restore(copy.image, image.snapshot(volume.image))
        shutil.copy(volume.anchor, copy.anchor)
        copy.params["key_name"] = volume.key_name
        return copy

    def clear(self):
        for volume in self.volumes:
            volume.disconnect()
        for stats in self.target.call("bdev_pac_get_stats"):
            self.target.unexport(stats["name"])
            with suppress(RpcError):
                self.target.call("bdev_pac_delete", name=stats["name"])
        for bdev in self.target.call("bdev_get_bdevs"):
            if bdev["product_name"] == "AIO disk":
                self.target.call("bdev_aio_delete", name=bdev["name"])


def set_anchor_state(volume, change):
    record = bytearray(volume.anchor.read_bytes()[:-32])
    struct.pack_into("<I", record, 12, change(*struct.unpack_from("<I", record, 12)))
    volume.anchor.write_bytes(record + hashlib.sha256(record).digest())


@case(Code.BASE_CLAIMED)
def claimed_base(scene, volume):
    scene.target.call("bdev_passthru_create", base_bdev_name=volume.base, name="claimer")
    yield volume.open


@case(Code.ANCHOR_MISSING)
def missing_anchor(scene, volume):
    volume.anchor.unlink()
    yield volume.open


@case(Code.IO)
def unreadable_base(scene, volume):
    base = faulty(scene.target, volume.base)
    inject(scene.target, base, "read")
    yield partial(volume.open, base_bdev_name=base)
    yield partial(volume.open, base_bdev_name=base, format=True, anchor=f"file:{volume.anchor}.new")


@case(Code.BUSY)
def second_reencryption(scene, volume):
    volume.open()
    pblock, _ = image.write_and_locate(volume, volume.connect(), 200, content(200, 1))
    volume.seal()
    image.patch(volume.image, {pblock: image.EMPTY})
    volume.call("rekey", key_name=volume.key_name, reencrypt=True)
    assert volume.await_task("reencrypt")["state"] == "failed"
    volume.seal()
    yield partial(volume.call, "rekey", key_name=scene.blank().key_name)


@case(Code.NO_MEMORY)
def too_little_memory(scene, volume):
    blank, pid = scene.blank(), scene.target.pid
    limits = resource.prlimit(pid, resource.RLIMIT_AS)
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    resource.prlimit(pid, resource.RLIMIT_AS, (used + 1024 * MIB, limits[1]))
    try:
        yield partial(volume.open, queue_size=1 << 20, cache_mib=1 << 20)
        yield partial(blank.format, queue_size=1 << 20, cache_mib=1 << 20)
    finally:
        resource.prlimit(pid, resource.RLIMIT_AS, limits)


@case(Code.READ_ONLY)
def change_of_a_read_only_volume(scene, volume):
    volume.open(read_only=True)
    yield partial(volume.call, "rekey", key_name=scene.blank().key_name)
    yield partial(volume.call, "grow")
    yield partial(volume.call, "destroy", uuid=volume.stats()["uuid"])


@case(Code.SNAPSHOT)
def writing_with_a_snapshots_anchor(scene, volume):
    volume.open()
    snapshot = Snapshot(volume)
    volume.close()
    image.restore(volume.image, snapshot.blocks)
    yield partial(volume.open, anchor=snapshot.uri)
    yield partial(
        volume.open, anchor=f"file:{volume.anchor}.new", revert_to=volume.params["anchor"]
    )


@case(Code.THAWED)
def thaw_of_another_freeze(scene, volume):
    volume.open()
    volume.call("freeze", snapshot_anchor=f"file:{volume.anchor}.new", timeout_ms=600_000)
    yield partial(volume.call, "thaw", snapshot_anchor=f"file:{volume.anchor}.old")


@case(Code.IN_USE)
def anchor_with_an_owner(scene, volume):
    copy = scene.copy(volume)
    volume.open()
    yield partial(copy.open, anchor=volume.params["anchor"])


@case(Code.NAME_TAKEN)
def repeated_create(scene, volume):
    volume.open()
    yield volume.open
    yield volume.format


@case(Code.ANCHOR_FOREIGN)
def another_volumes_anchor(scene, volume):
    yield partial(volume.open, anchor=scene.crashed().params["anchor"])


@case(Code.NO_DEVICE)
def absent_base(scene, volume):
    yield partial(volume.open, meta_bdev_name="absent")


@case(Code.INVALID)
def parameter_that_contradicts_the_header(scene, volume):
    wrong = {"size_mib": 3, "uuid": str(uuid.uuid4()), "block_size": 512, "cipher": "none"}
    for name, value in {**wrong, "tree": "dmt", "arity": 2, "splay_window": True}.items():
        yield partial(volume.open, **{name: value})


@case(Code.BASE_TOO_SMALL)
def small_base(scene, volume):
    yield partial(scene.blank().format, size_mib=16)
    shrunk = scene.copy(volume)
    shrunk.detach()
    with shrunk.image.open("r+b") as file:
        file.truncate(4 * MIB)
    shrunk.attach(scene.target)
    yield shrunk.open
    volume.open()
    resize_base(volume, 20 * MIB)
    yield partial(volume.call, "grow", size_mib=20)


@case(Code.BAD_PAGE)
def more_written_beneath_bad_leaves_than_can_be_parked(scene, _):
    volume, leaves = scene.blank(), range(17)
    volume.format(size_mib=8)
    disk = volume.connect()
    write_each_leaf(disk, leaves)
    volume.seal()
    write_each_leaf(disk, leaves, version=2)
    disk.flush()
    backup, tree = image.Backup(volume), Tree(volume)
    volume.close()
    backup.restore()
    image.patch(volume.image, {tree.address((0, leaf)): b"\xff" * BLOCK for leaf in leaves})
    volume.open()
    yield volume.seal
    yield partial(volume.call, "rekey", key_name=scene.blank().key_name)


@case(Code.UNFENCED)
def owner_on_another_machine(scene, _):
    volume = scene.unattached()
    abandon_on_another_machine(volume, scene.start)
    volume.attach(scene.target)
    yield volume.open
    yield partial(volume.open, clients_restarted=True, read_only=True)


@case(Code.BASE_NOT_BLANK)
def format_over_a_volume(scene, volume):
    yield partial(volume.format, anchor=f"file:{volume.anchor}.new")


@case(Code.ANCHOR_BEHIND)
def restored_anchor(scene, volume):
    old = volume.anchor.read_bytes()
    volume.open()
    volume.connect().write(0, content(0, 3), fua=True)
    volume.close()
    volume.anchor.write_bytes(old)
    yield volume.open


@case(Code.HEADER)
def altered_headers(scene, volume):
    blocks = image.snapshot(volume.image)
    image.patch(volume.image, {at: image.flipped(blocks[at], 8 * 2000) for at in HEADERS})
    yield volume.open


@case(Code.CONFLICT)
def copy_beside_its_original(scene, volume):
    copy = scene.copy(volume)
    volume.open()
    yield copy.open
    yield partial(copy.open, read_only=True)
    yield partial(scene.blank().format, uuid=volume.stats()["uuid"])


@case(Code.CONFLICT)
def another_bdev_with_the_name_or_the_uuid(scene, volume):
    own = str(uuid.UUID(bytes=volume.anchor.read_bytes()[16:32]))
    for params in ({"name": volume.name}, {"name": "squatter", "uuid": own}, {"name": own}):
        scene.target.call("bdev_null_create", num_blocks=256, block_size=BLOCK, **params)
        yield volume.open
        scene.target.call("bdev_null_delete", name=params["name"])


@case(Code.CONFLICT)
def another_bdev_with_a_waiting_volumes_name(scene, volume):
    wait = partial(volume.open, meta_bdev_name="later", wait_for_base=True)
    wait()
    scene.target.call("bdev_null_create", name=volume.name, num_blocks=256, block_size=BLOCK)
    yield wait


@case(Code.CONFLICT)
def another_volume_with_the_name(scene, volume):
    other = scene.crashed()
    volume.open()
    yield partial(other.open, name=volume.name)
    yield partial(volume.open, anchor=other.params["anchor"])
    yield partial(volume.open, uuid=str(uuid.uuid4()))
    yield partial(volume.open, read_only=True)


@case(Code.ANCHOR_MOVED)
def interrupted_move(scene, volume):
    set_anchor_state(volume, lambda state: state + 256)
    yield volume.open


@case(Code.KEY_MALFORMED)
def malformed_key(scene, volume):
    add_key(volume, "short", b"hunter2")
    yield partial(volume.open, key_name="short")
    volume.open()
    yield partial(volume.call, "rekey", key_name="short")


@case(Code.UNSUPPORTED)
def base_with_large_sectors(scene, volume):
    scene.target.call("bdev_aio_delete", name=volume.base)
    scene.target.call("bdev_aio_create", name=volume.base, filename=str(volume.image),
                      block_size=2 * BLOCK)  # fmt: skip
    yield volume.open


@case(Code.ANCHOR_TAKEN)
def format_over_an_anchor(scene, volume):
    yield partial(volume.format, force=True)
    yield partial(scene.blank().format, anchor=volume.params["anchor"])


@case(Code.CLIENTS)
def retry_without_the_statement(scene, _):
    volume = scene.unattached()
    with own_runtime_dir():
        lose_a_completed_write(volume, scene.start())
        volume.attach(scene.start())
        volume.open()
        yield partial(volume.call, "retry")
        volume.close()


@case(Code.ANCHOR_DOWN)
def anchor_that_cannot_be_written(scene, volume):
    yield partial(volume.format, force=True, anchor=f"file:{scene.folder}/no/folder")
    # The record can be read, but the file for the next one cannot be made.
    next_record = volume.anchor.with_name(f".{volume.anchor.name}.pac-swap")
    next_record.symlink_to(next_record)
    yield partial(volume.open, anchor_timeout_ms=500)


@case(Code.UNFINISHED)
def interrupted_format(scene, volume):
    set_anchor_state(volume, lambda _: 1)
    yield volume.open


@case(Code.ROLLBACK)
def rolled_back_base(scene, volume):
    old = image.snapshot(volume.image)
    volume.open()
    volume.connect().write(0, content(0, 3), fua=True)
    volume.close()
    image.restore(volume.image, old)
    yield volume.open


@case(Code.ANCHOR_DAMAGED)
def damaged_anchor(scene, volume):
    volume.anchor.write_bytes(image.flipped(volume.anchor.read_bytes(), 800))
    yield volume.open
    yield partial(volume.format, force=True)


@case(Code.NOT_A_VOLUME)
def wiped_base(scene, volume):
    yield partial(volume.open, meta_bdev_name=scene.blank().base)
    image.restore(volume.image, {})
    yield volume.open


@case(Code.NO_KEY)
def absent_key(scene, volume):
    yield partial(volume.open, key_name="absent")
    volume.open()
    yield partial(volume.call, "rekey", key_name="absent")


@case(Code.WRONG_KEY)
def wrong_key(scene, volume):
    yield partial(volume.open, key_name=scene.blank().key_name)


@pytest.mark.parametrize(("code", "calls"), CASES)
def test_refusal_changes_nothing(folder, shared_target, shared_runtime_dir, start, code, calls):
    scene, refusals = Scene(folder, shared_target, start), 0
    try:
        for call in calls(scene, scene.crashed()):
            before, witnesses = files_in(folder), files_in(shared_runtime_dir)
            refused(code, call)
            after = files_in(folder)
            assert [name for name in before | after if before.get(name) != after.get(name)] == []
            # An open keeps its new witness if it cannot tell whether the anchor has taken it.
            assert witnesses.items() <= files_in(shared_runtime_dir).items()
            refusals += 1
    finally:
        scene.clear()
    assert refusals > 0


def test_every_documented_code_has_a_case():
    reference = (SCRIPTS.parent / "docs" / "rpc.md").read_text()
    documented = set(map(int, re.findall(r"^\| (-\d+) \|", reference, re.MULTILINE)))
    assert documented - NOT_REFUSALS == {each.values[0] for each in CASES}
