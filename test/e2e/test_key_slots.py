# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Several keys for one volume."""

import os

import pytest
from cryptography.exceptions import InvalidTag

import image
from envelopes import Keys
from harness import config
from harness.volume import Code
from model import content
from node import Node, serves
from pacctl import Offline, Status, injecting, result, run
from refusal import assert_refused
from thief import steal
from upkeep import add_key, format_and_fill, refused


def key_of(volume, name):
    return (volume.key.parent / f"{name}.key").read_bytes()


def enrol(volume, name):
    path = config.write_key(volume.key.parent / f"{name}.key", os.urandom(32))
    volume.target.apply(config.file_key(name, path))
    return volume.call("add_key", key_name=name)


def listed(volume):
    return {key.get("key_name"): key["in_use"] for key in volume.call("get_keys")}


def assert_opens_with(volume, working, revoked):
    """The volume must be closed."""
    for name in (working, revoked):
        volume.target.apply(config.file_key(f"trial {name}", volume.key.parent / f"{name}.key"))
    assert_refused(volume, Code.WRONG_KEY, key_name=f"trial {revoked}")
    volume.open(key_name=f"trial {working}")
    assert volume.connect().read(0) == content(0, 1)


def test_a_removed_key_and_every_old_header_read_nothing(volume):
    disk, _ = format_and_fill(volume, 8, size_mib=4)
    headers = []
    for name in ("absent", "leaver"):
        enrol(volume, name)
        headers.append(image.snapshot(volume.image))
    volume.target.call("keyring_file_remove_key", name="absent")
    volume.seal()
    leaver = key_of(volume, "leaver")
    assert len(steal(leaver, headers[1], image.snapshot(volume.image))) == 8

    assert volume.call("remove_key", key_name="leaver")["reencrypt"]["state"] != "none"
    assert volume.await_task("reencrypt")["state"] == "finished"
    disk.write(8, content(8, 1), fua=True)
    volume.seal()
    after = image.snapshot(volume.image)
    assert steal(leaver, headers[1], after) == set()
    for kept in (headers[0], after):
        with pytest.raises(InvalidTag):
            Keys(kept[0], leaver)
    assert len(steal(key_of(volume, "absent"), after, after)) == 9

    assert listed(volume) == {volume.key_name: True, None: False}
    volume.close()
    assert_opens_with(volume, "absent", revoked="leaver")


def test_a_rekey_replaces_only_the_key_in_use(volume):
    format_and_fill(volume, 1)
    enrol(volume, "recovery")
    volume.target.call("keyring_file_remove_key", name="recovery")
    add_key(volume, "new")
    volume.call("rekey", key_name="new")
    volume.close()
    assert_opens_with(volume, "recovery", revoked="pac")


def test_a_lost_key_is_removed_by_its_id(volume):
    format_and_fill(volume, 1)
    enrol(volume, "lost")
    key_id = Keys(image.snapshot(volume.image)[0], key_of(volume, "lost")).key_id
    volume.target.call("keyring_file_remove_key", name="lost")
    assert volume.call("get_keys")[1] == {"key_id": key_id, "in_use": False}
    volume.call("remove_key", key_id=key_id.upper())
    assert listed(volume) == {volume.key_name: True}


def test_refusals_change_nothing(volume):
    format_and_fill(volume, 1)
    assert "last key" in refused(Code.INVALID, volume.call, "remove_key", key_name=volume.key_name)
    revisions = [enrol(volume, f"k{n}")["header_revision"] for n in range(7)]
    assert volume.call("add_key", key_name="k0")["header_revision"] == revisions[-1]
    add_key(volume, "stranger")
    weak = config.write_key(volume.key.parent / "weak.key", bytes(32))
    volume.target.apply(config.file_key("weak", weak))

    for code, words, verb, params in (
        (Code.INVALID, "8 keys", "add_key", {"key_name": "stranger"}),
        (Code.KEY_MALFORMED, "random", "add_key", {"key_name": "weak"}),
        (Code.NO_KEY, "nowhere", "add_key", {"key_name": "nowhere"}),
        (Code.WRONG_KEY, "not one of", "remove_key", {"key_name": "stranger"}),
        (Code.WRONG_KEY, "not one of", "remove_key", {"key_id": "0" * 16}),
        (Code.INVALID, "16 hex digits", "remove_key", {"key_id": "0x00000000000000"}),
        (Code.INVALID, "either", "remove_key", {}),
        (Code.INVALID, "either", "remove_key", {"key_name": "k0", "key_id": "0" * 16}),
    ):
        message = refused(code, volume.call, verb, **params)
        assert words in message and f"volume '{volume.name}'" in message
    assert (volume.stats()["header_revision"], len(listed(volume))) == (revisions[-1], 8)


def test_removing_the_key_in_use_leaves_a_config_that_opens_the_volume(folder, start):
    node = Node(folder, start)
    volume = node.add("pac")
    enrol(volume, "second")
    node.call("keyring_file_remove_key", name="second")
    assert "other keys" in refused(Code.NO_KEY, volume.call, "remove_key", key_name=volume.key_name)

    node.target.apply(config.file_key("second", folder / "second.key"))
    volume.call("remove_key", key_name=volume.key_name)
    assert listed(volume) == {"second": True} and image.key_number(volume.image) == 1
    node.target.kill()
    node.boot()
    assert serves(volume.export)


def new_key(folder, name):
    result("keygen", folder / name)
    return folder / name


def test_pacctl_adds_lists_and_removes(folder):
    volume = Offline(folder)
    data, first = volume.make(), volume.key
    absent, leaver = new_key(folder, "absent"), new_key(folder, "leaver")
    ids = [volume.do("key list")["key_id"]]
    ids += [volume.do("key add", path)["key_id"] for path in (absent, leaver)]
    assert volume.do("key list")["key_ids"] == ids
    before = image.snapshot(volume.image)

    volume.key = leaver
    assert volume.do("key remove", leaver)["key_ids"] == ids[:2]
    volume.refuses(Status.KEY, Code.WRONG_KEY, "verify")
    stolen = steal(bytes.fromhex(leaver.read_text()), before, image.snapshot(volume.image))
    assert stolen == set() != steal(bytes.fromhex(leaver.read_text()), before, before)

    volume.key = absent
    assert volume.do("key remove", f"--key-id={ids[0]}")["key_ids"] == ids[1:2]
    assert "last key" in volume.do("key remove", absent, status=Status.USAGE)["error"]["message"]
    volume.do("key remove", first, status=Status.KEY)
    volume.refuses(Status.USAGE, Code.INVALID, "key remove")
    volume.refuses(Status.USAGE, Code.INVALID, "key list", anchor="anchor")
    volume.refuses(Status.KEY, Code.KEY_MALFORMED, "key add", "/dev/stdin", input=bytes(32))
    assert volume.contents() == data


def test_a_killed_removal_is_finished_by_its_repeat(folder):
    volume = Offline(folder)
    data, leaver = volume.make(), new_key(folder, "leaver")
    volume.do("key add", leaver)
    saved, cut_short = image.Backup(volume), False
    for when in range(1, 12):
        saved.restore()
        killer = injecting("fdatasync,fsync", "signal=KILL", when, [volume.image])
        run(*volume.words("key remove", leaver), under=killer)
        found = volume.do("key list")
        cut_short |= found["reencrypting"]
        volume.do(
            "key remove", leaver, status=Status.OK if len(found["key_ids"]) > 1 else Status.KEY
        )
        found = volume.do("key list")
        assert (len(found["key_ids"]), found["reencrypting"]) == (1, False)
    assert cut_short and volume.contents() == data
