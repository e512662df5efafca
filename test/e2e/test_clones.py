# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Clones of a snapshot, and returning to one, on files and on lvols."""

import json
import os
import random
import uuid

import pytest

import image
from harness import config
from harness.config import BLOCK, MIB, call
from harness.nvme import NvmeError
from harness.process import wait_for
from harness.volume import Code
from model import content
from node import Node
from planted import make_store
from refusal import assert_refused
from snapshots import Snapshot, bdev_uuid, holds, write
from upkeep import add_key, format_and_fill, refused, send

ONCE = ("clone_of", "origin_key_name", "revert_to")


def patched(data, block, version):
    return data[: block * BLOCK] + content(block, version) + data[(block + 1) * BLOCK :]


def test_a_clone_opens_beside_its_origin_and_neither_passes_for_the_other(volume):
    target, (disk, data) = volume.target, format_and_fill(volume, 8)
    snapshot, chosen = Snapshot(volume), str(uuid.uuid4())
    clone, sibling = snapshot.clone("clone"), snapshot.copy("sibling")
    sibling.open(**snapshot.cloning(), uuid=chosen)
    assert len({bdev_uuid(target, "pac"), bdev_uuid(target, "clone"), chosen}) == 3
    assert (sibling.stats()["uuid"], sibling.stats()["ancestors"]) == (chosen, 1)
    refused(Code.NAME_TAKEN, clone.open, **snapshot.cloning())
    disk.write(0, content(0, 2), fua=True)
    write(target, "clone", content(1, 3), 1)
    assert holds(target, "pac", patched(data, 0, 2)) and holds(target, "sibling", data)

    for each in (volume, clone, sibling):
        each.close()
    for one, other in [(volume, clone), (clone, volume), (clone, sibling)]:
        refused(Code.WRONG_KEY, one.open, key_name=other.key_name)
        refused(Code.ANCHOR_FOREIGN, one.open, anchor=other.params["anchor"])
        refused(Code.ANCHOR_FOREIGN, one.open, base_bdev_name=other.base)
    snapshot.anchor.unlink()
    target.call("keyring_file_remove_key", name=volume.key_name)
    clone.open()
    assert holds(target, "clone", patched(data, 1, 3))


def test_clones_of_clones_until_a_reencryption_ends_the_sharing(volume):
    _, data = format_and_fill(volume, 8)
    for depth in (1, 2, 3):
        volume = Snapshot(volume, f"day{depth}").clone(f"clone{depth}")
        write(volume.target, volume.name, content(depth, 2), depth)
        data = patched(data, depth, 2)
        assert volume.stats()["ancestors"] == depth and holds(volume.target, volume.name, data)
    volume.call("rekey", key_name=volume.key_name, reencrypt=True)
    assert volume.await_task("reencrypt")["state"] == "finished"
    volume.close()
    volume.open()
    assert volume.stats()["ancestors"] == 0 and holds(volume.target, volume.name, data)


def test_refused_clones_and_reverts_change_nothing(volume):
    disk, _ = format_and_fill(volume, 4)
    monday = Snapshot(volume)
    disk.write(0, content(0, 2))
    tuesday = Snapshot(volume, "tuesday")
    copy, cloning = monday.copy("copy"), monday.cloning()
    add_key(copy, "weak", bytes(32))
    volume.close()
    for code, word, params in [
        (Code.INVALID, "origin_key_name", {"without": "origin_key_name"}),
        (Code.INVALID, "clone_of", {"without": "clone_of"}),
        (Code.INVALID, "format", {"format": True}),
        (Code.INVALID, "read_only", {"read_only": True}),
        (Code.INVALID, "revert_to", {"revert_to": monday.uri}),
        (Code.INVALID, "anchor", {"anchor": monday.uri}),
        (Code.INVALID, "memory:", {"clone_of": "memory:"}),
        (Code.NO_KEY, "absent", {"origin_key_name": "absent"}),
        (Code.WRONG_KEY, "key", {"origin_key_name": copy.key_name}),
        (Code.KEY_MALFORMED, "key", {"key_name": "weak"}),
        (Code.ANCHOR_MISSING, "absent", {"clone_of": f"{monday.uri}.absent"}),
        (Code.SNAPSHOT, "snapshot", {"clone_of": volume.params["anchor"]}),
        (Code.ROLLBACK, "base", {"clone_of": tuesday.uri}),
        (Code.ANCHOR_TAKEN, "anchor", {"anchor": volume.params["anchor"]}),
    ]:
        assert_refused(copy, code, word, **cloning | params)

    other = monday.clone("other")
    other.close()
    reverting = {"revert_to": monday.uri, "clients_restarted": True}
    assert_refused(volume, Code.ANCHOR_BEHIND, **reverting)
    reverting["base_bdev_name"] = copy.base
    assert_refused(volume, Code.ROLLBACK, **reverting | {"revert_to": tuesday.uri})
    assert_refused(volume, Code.ANCHOR_TAKEN, **reverting, anchor=other.params["anchor"])
    assert_refused(volume, Code.SNAPSHOT, **reverting, anchor=tuesday.uri)


def test_a_revert_is_the_only_way_back_and_what_it_replaced_is_stale(volume):
    _, data = format_and_fill(volume, 8)
    snapshot, own = Snapshot(volume), volume.stats()["uuid"]
    reverting = {"revert_to": snapshot.uri, "clients_restarted": True}
    for version in (2, 3):
        volume.connect().write(0, content(0, version, 8), fua=True)
        refused(Code.CONFLICT, volume.open, **reverting)
        volume.close()
        replaced = image.snapshot(volume.image)
        image.restore(volume.image, snapshot.blocks)
        refused(Code.ROLLBACK, volume.open)
        volume.open(**reverting)
        assert volume.stats()["uuid"] == own and holds(volume.target, "pac", data)

    volume.close()
    reverted = image.snapshot(volume.image)
    image.restore(volume.image, replaced)
    refused(Code.ROLLBACK, volume.open)
    image.restore(volume.image, reverted)
    volume.open()
    assert holds(volume.target, "pac", data)


def test_a_revert_keeps_clients_out_until_they_are_restarted(volume):
    disk, data = format_and_fill(volume, 4)
    snapshot = Snapshot(volume)
    disk.write(0, content(0, 2), fua=True)
    volume.close()
    image.restore(volume.image, snapshot.blocks)
    for params in ({"revert_to": snapshot.uri}, {}):
        volume.open(**params)
        with pytest.raises(NvmeError):
            volume.connect().read(0, 1)
        volume.close()
    volume.open(clients_restarted=True)
    assert holds(volume.target, "pac", data)


def test_reads_do_not_make_a_clone_copy_its_image(volume):
    """The origin shows that the read does start a compaction, and how long that takes."""
    blocks = 1024
    volume.format()
    disk = volume.connect()
    order = random.Random(1).sample(range(blocks), blocks)
    disk.run(*(disk.write_command(block, content(block, 1)) for block in order))
    clone = Snapshot(volume).clone("clone")
    assert clone.connect().read(0, blocks) == disk.read(0, blocks) == content(0, 1, blocks)
    wait_for(lambda: volume.stats()["compacted_blocks"] > blocks // 2, "the origin's compaction")
    assert clone.stats()["compacted_blocks"] == 0 and not clone.stats()["compacting"]


def test_a_refused_revert_does_not_happen_later_but_a_refused_clone_is_finished(volume):
    _, data = format_and_fill(volume, 4)
    snapshot = Snapshot(volume)
    write(volume.target, "pac", content(0, 2))
    volume.close()
    clone = snapshot.copy("clone")
    image.restore(volume.image, snapshot.blocks)
    aside = snapshot.anchor.rename(snapshot.anchor.with_name("aside"))
    volume.open(revert_to=snapshot.uri, clients_restarted=True, in_background=True)
    clone.open(**snapshot.cloning(), in_background=True)
    wait_for(lambda: volume.stats()["state"] == clone.stats()["state"] == "refused", "refusals")
    aside.rename(snapshot.anchor)
    refused(Code.ROLLBACK, volume.call, "retry")
    clone.call("retry")
    assert holds(volume.target, "clone", data)


@pytest.mark.parametrize("how", ["clone", "revert"])
def test_a_kill_once_the_anchor_is_taken_loses_nothing(volume, start, how):
    _, data = format_and_fill(volume, 8)
    snapshot = Snapshot(volume)
    volume.close()
    copy = snapshot.copy("copy")
    params = snapshot.cloning()
    if how == "revert":
        copy.params["key_name"] = volume.key_name
        params = {"revert_to": snapshot.uri, "clients_restarted": True}
    delays = {f"{kind}_read_latency": 0 for kind in ("avg", "p99")}
    delays |= {f"{kind}_write_latency": 300_000 for kind in ("avg", "p99")}
    copy.target.call("bdev_delay_create", base_bdev_name=copy.base, name="slow", **delays)
    request = send(copy.target, "create", **copy.params | params | {"base_bdev_name": "slow"})
    wait_for(copy.anchor.exists, "the new anchor")
    copy.target.kill()
    request.abandon()

    copy.attach(start())
    copy.target.apply(volume.prerequisites()[0])
    copy.open(**params if how == "clone" else {})
    assert holds(copy.target, "copy", data)


@pytest.mark.parametrize("how", ["clone", "revert"])
def test_a_written_config_derives_a_volume_only_once_it_cannot_do_so_again(folder, start, how):
    node = Node(folder, start)
    origin = node.add("pac")
    node.target.unexport("pac")
    # A freeze and a thaw leave the config alone, so they work while it cannot be written.
    (obstacle := node.config.with_name("config.json.tmp")).mkdir()
    snapshot = Snapshot(origin)
    obstacle.rmdir()
    copy = snapshot.copy("copy")
    origin.close()
    node.target.terminate()

    reverting = {"revert_to": snapshot.uri, "key_name": origin.key_name}
    entry = copy.create_call(**snapshot.cloning() if how == "clone" else reverting)
    saved = json.loads(node.config.read_text())
    saved["subsystems"].append({"subsystem": "bdev", "config": [entry]})
    node.config.write_text(json.dumps(saved))
    obstacle.mkdir()
    node.boot()
    assert node.waiting() == ["bdev_pac_create"] and not copy.anchor.exists()
    node.target.kill()
    obstacle.rmdir()

    for version in (2, 3):
        node.boot()
        assert not any(name in node.config.read_text() for name in ONCE)
        assert holds(node.target, "copy", content(0, version - 1))
        write(node.target, "copy", content(0, version))
        node.target.unexport("copy")
        node.target.kill()


class Store:
    """An lvol store on a node's disk, with a volume on the lvol 'image' and its snapshot."""

    def __init__(self, node, data):
        self.node = node
        disk = config.sparse_file(node.folder / "store.img", 512 * MIB)
        node.target.apply(config.aio_bdev("disk", disk), make_store("disk"))
        thin = {"size_in_mib": 128, "thin_provision": True}
        node.call("bdev_lvol_create", lvs_name="store", lvol_name="image", **thin)
        self.add_key("image")
        self.create("image", format=True)
        write(node.target, "image", data)
        node.call("bdev_pac_seal", name="image")
        self.snapshot = f"file:{node.folder}/golden"
        node.call("bdev_pac_freeze", name="image", snapshot_anchor=self.snapshot)
        node.call("bdev_lvol_snapshot", lvol_name="store/image", snapshot_name="golden")
        node.call("bdev_pac_thaw", name="image")

    def add_key(self, name):
        path = config.write_key(self.node.folder / f"{name}.key", os.urandom(32))
        self.node.target.apply(config.file_key(name, path))

    def create(self, name, **params):
        own = {"base_bdev_name": f"store/{name}", "key_name": name, "assume_durable": True}
        own |= {"anchor": f"file:{self.node.folder}/{name}", "cache_mib": 1, "queue_size": 1024}
        self.node.target.apply(call("bdev_pac_create", name=name, **own | params))

    def copy(self, name):
        self.node.call("bdev_lvol_clone", snapshot_name="store/golden", clone_name=name)

    def clone(self, name):
        self.copy(name)
        self.add_key(name)
        self.create(name, clone_of=self.snapshot, origin_key_name="image")

    def used(self):
        (store,) = self.node.call("bdev_lvol_get_lvstores")
        return (store["total_data_clusters"] - store["free_clusters"]) * store["cluster_size"]


def test_snapshots_clones_and_a_revert_on_lvols_come_back_from_the_config(folder, start):
    node, data = Node(folder, start), content(0, 1, 8)
    store = Store(node, data)
    reading = {"base_bdev_name": "store/golden", "key_name": "image", "anchor": store.snapshot}
    refused(Code.UNSUPPORTED, store.create, "reader", **reading)
    for name in ("reader", "second"):
        store.create(name, **reading, read_only=True, assume_durable=False)
    store.clone("clone")
    write(node.target, "clone", content(1, 2), 1)

    write(node.target, "image", content(0, 2, 8))
    node.target.unexport("image")
    node.call("bdev_pac_delete", name="image")
    node.call("bdev_lvol_delete", name="store/image")
    store.copy("image")
    store.create("image", revert_to=store.snapshot, clients_restarted=True)
    write(node.target, "image", content(2, 3), 2)

    expected = {"reader": data, "second": data}
    expected |= {"clone": patched(data, 1, 2), "image": patched(data, 2, 3)}
    uuids = {name: bdev_uuid(node.target, name) for name in expected}
    for _ in range(2):
        for name, held in expected.items():
            assert holds(node.target, name, held) and bdev_uuid(node.target, name) == uuids[name]
            node.target.unexport(name)
        assert not any(name in node.config.read_text() for name in ONCE)
        node.target.kill()
        node.boot()
    assert node.states() == dict.fromkeys(expected, "online") and not node.waiting()


def test_twenty_clones_take_little_more_than_one_image(folder, start, report):
    node, data = Node(folder, start), random.Random(1).randbytes(64 * MIB)
    store = Store(node, data)
    one = store.used()
    for number in range(20):
        store.clone(f"guest{number}")
        write(node.target, f"guest{number}", content(number, 2), number)
    report(f"an image takes {one / MIB:.1f} MiB, and with 20 clones {store.used() / MIB:.1f} MiB")
    assert one > len(data) and store.used() < 1.15 * one
    for number in range(20):
        whole = data if number == 19 else data[:MIB]
        assert holds(node.target, f"guest{number}", patched(whole, number, 2))
