# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""bdev_pac_rekey, with and without reencrypt."""

import pytest

import image
from bases import assert_untroubled
from harness import config
from harness.config import MIB
from harness.process import wait_for
from harness.volume import Code, Volume
from model import Load, Model, content
from refusal import assert_refused
from test_config import rpc_py
from test_faults import faulty, inject
from thief import steal
from upkeep import TRIPWIRE, add_key, format_and_fill, refused, reopened, settings

HEADERS = [0, 16]


def test_only_the_new_key_opens(volume):
    disk, data = format_and_fill(volume, 100)
    before, revision = image.snapshot(volume.image), volume.stats()["header_revision"]
    add_key(volume, "new")
    result = volume.call("rekey", key_name="new", reencrypt=False)
    assert (result["header_revision"], result["reencrypt"]["state"]) == (revision + 1, "none")
    assert disk.read(0, 100) == data
    volume.close()

    assert_refused(volume, Code.WRONG_KEY)
    after = image.snapshot(volume.image)
    assert not {before[at] for at in HEADERS} & set(after.values())
    image.restore(volume.image, before, HEADERS)
    assert_refused(volume, Code.ROLLBACK)
    image.restore(volume.image, after)
    volume.open(key_name="new")
    assert volume.connect().read(0, 100) == data


def test_old_key_and_a_kept_header_read_nothing_after_a_default_rekey(volume):
    disk, _ = format_and_fill(volume, 8, size_mib=4)
    old_key, kept = volume.key.read_bytes(), image.snapshot(volume.image)

    def stolen_after_rekey(key_name, block, **params):
        add_key(volume, key_name)
        volume.call("rekey", key_name=key_name, **params)
        volume.await_task("reencrypt")
        disk.write(block, content(block, 1))
        volume.seal()
        return steal(old_key, kept, image.snapshot(volume.image))

    everything = {content(block, 1) for block in range(9)}
    assert stolen_after_rekey("rewrapped", 8, reencrypt=False) == everything
    assert stolen_after_rekey("revoking", 9) == set()
    assert disk.read(0, 10) == content(0, 1, 10)


def test_repeat_of_a_default_rekey_changes_nothing(volume):
    format_and_fill(volume, 8)
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    assert volume.await_task("reencrypt")["state"] == "finished"
    reopened(volume, key_name="new")
    before = image.snapshot(volume.image), volume.anchor.read_bytes()
    assert volume.call("rekey", key_name="new")["reencrypt"]["state"] == "none"
    assert (image.snapshot(volume.image), volume.anchor.read_bytes()) == before


def test_saved_config_names_the_new_key_and_the_old_can_go(volume, target, folder, start):
    _, data = format_and_fill(volume, 8)
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    assert [key["refcnt"] for key in target.call("keyring_get_keys")] == [1, 1]
    target.call("keyring_file_remove_key", name=volume.key_name)
    volume.key.unlink()
    assert [key["name"] for key in target.call("keyring_get_keys")] == ["new"]

    volume.disconnect()
    target.unexport(volume.name)
    saved = folder / "saved.json"
    saved.write_text(rpc_py(target, "save_config"))
    assert volume.key_name not in saved.read_text()
    target.kill()
    volume.target = start(config_file=saved)
    assert volume.connect().read(0, 8) == data


def test_same_key_under_another_name_changes_only_the_name(volume):
    volume.format()
    anchor = volume.anchor.read_bytes()
    add_key(volume, "hex", volume.key.read_bytes().hex().upper().encode() + b"\r\n")
    volume.call("rekey", key_name="hex")
    assert (settings(volume)["key_name"], volume.anchor.read_bytes()) == ("hex", anchor)


def test_refusals_change_nothing(volume):
    format_and_fill(volume, 8)
    add_key(volume, "short", b"hunter2")
    add_key(volume, "new")
    reopened(volume, read_only=True)
    before = image.snapshot(volume.image), volume.anchor.read_bytes()
    for code, word, params in [
        (Code.INVALID, "key_name is required", {}),
        (Code.INVALID, "reencrypt must be true or false", {"key_name": "new", "reencrypt": 1}),
        (Code.NO_KEY, "keyring_file_add_key", {"key_name": "absent"}),
        (Code.KEY_MALFORMED, "openssl rand", {"key_name": "short"}),
        (Code.READ_ONLY, "read_only", {"key_name": "new", "reencrypt": True}),
        (Code.READ_ONLY, "read_only", {"key_name": "new"}),
    ]:
        assert word in refused(code, volume.call, "rekey", **params)
    refused(Code.NO_DEVICE, volume.target.call, "bdev_pac_rekey", name=volume.base, key_name="new")
    assert (image.snapshot(volume.image), volume.anchor.read_bytes()) == before
    assert settings(volume)["key_name"] == volume.key_name


def test_config_follows_the_header_when_the_anchor_fails_in_the_middle(folder, start):
    """The base is in memory, so the steps are the anchor's: the second names the new header."""
    target = start(calls=[config.malloc_bdev("memory", 16 * MIB)], env=TRIPWIRE)
    volume = Volume(folder, MIB, base_bdev_name="memory")
    volume.attach(target)
    volume.format(anchor_timeout_ms=2000)
    add_key(volume, "new")
    add_key(volume, "newer")
    target.call("tripwire_arm", step=2, fail=True)
    assert "keep both keys" in refused(Code.UNDECIDED, volume.call, "rekey", key_name="new")
    refused(Code.ANCHOR_DOWN, volume.call, "rekey", key_name="newer")
    assert settings(volume)["key_name"] == volume.key_name

    target.call("tripwire_arm", step=0)
    wait_for(lambda: settings(volume)["key_name"] == "new", "the rekey to take effect")
    reopened(volume, key_name="new")


@pytest.mark.parametrize("tree", ["balanced", "dmt"])
def test_reencrypt_under_load_resumes_after_a_kill_and_leaves_nothing_old(folder, start, tree):
    volume = Volume(folder, 32 * MIB, seal_interval_ms=0)
    volume.attach(start(reactors=2))
    base = faulty(volume.target, volume.base)
    volume.format(size_mib=12, tree=tree, base_bdev_name=base)
    disk, model = volume.connect(queues=2), Model(1024)
    first_pblock, _ = image.write_and_locate(volume, disk, model.blocks, content(0, 1))
    cold = content(model.blocks, 1, disk.blocks - model.blocks)
    disk.write(model.blocks, cold)
    # This leaves old data in free physical blocks too.
    Load(model, disk, seed=1).run(400)
    volume.seal()
    before = image.snapshot(volume.image)

    key = add_key(volume, "new")
    load = Load(model, disk, seed=2, read=0)
    load.start(50)
    # One of its reads never ends, so it cannot finish before the kill.
    inject(volume.target, base, "read", "pending", num=1)
    assert volume.call("rekey", key_name="new")["reencrypt"]["state"] == "running"
    load.start_until(lambda: volume.stats()["reencrypt"]["rewritten_blocks"], "a rewrite")
    assert "not finished" in refused(
        Code.BUSY, volume.call, "rekey", key_name=volume.key_name, reencrypt=True
    )
    volume.target.kill()
    load.abandon()
    assert left_over(before, volume, first_pblock)

    volume.attach(start(calls=[key]))
    volume.open(key_name="new")
    disk = volume.connect(queues=2)
    model.verify_recovery(disk, model.floor)
    load = Load(model, disk, seed=3)
    load.start_until(lambda: volume.stats()["reencrypt"]["state"] != "running", "the end")
    load.run(0)
    progress = volume.stats()["reencrypt"]
    assert (progress["state"], progress["percent"], progress["bad_blocks"]) == ("finished", 100, 0)
    assert not left_over(before, volume, first_pblock)

    disk = reopened(volume, key_name="new")
    model.verify(disk)
    assert disk.read(model.blocks, disk.blocks - model.blocks) == cold
    assert volume.stats()["reencrypt"]["state"] == "none"
    assert_untroubled(volume)
    volume.close()
    assert_refused(volume, Code.WRONG_KEY)


def left_over(before, volume, first_pblock):
    """The headers and physical blocks whose old contents are still anywhere on the base.

    The journal and the tree are not among them: they hold no key and no data.
    """
    now = set(image.snapshot(volume.image).values())
    return [
        at for at, old in before.items() if old in now and (at in HEADERS or at >= first_pblock)
    ]


def test_unreadable_block_fails_reencrypt_until_it_is_overwritten(volume):
    disk, data = format_and_fill(volume, 100)
    pblock, _ = image.write_and_locate(volume, disk, 200, content(200, 1))
    volume.seal()
    image.patch(volume.image, {pblock: image.EMPTY})
    add_key(volume, "new")
    volume.call("rekey", key_name="new", reencrypt=True)
    progress = volume.await_task("reencrypt")
    assert (progress["state"], progress["bad_ranges"]) == ("failed", [{"block": 200, "count": 1}])
    assert disk.read(0, 100) == data

    disk.write(200, content(200, 2))
    volume.call("rekey", key_name="new", reencrypt=True)
    assert volume.await_task("reencrypt")["state"] == "finished"
    assert reopened(volume, key_name="new").read(0, 100) == data
