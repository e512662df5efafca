# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl restore and verify-backup, with a folder that is in hostile hands."""

import itertools
import os
import pty
import shutil
import signal
import struct

import pytest

import image
from backups import DIGEST, PARENT, RECORD, Layer, Vault, address_of
from harness import config
from harness.config import BLOCK, MIB
from harness.machine import reboot
from harness.volume import Code, Volume
from model import content
from pacctl import UNCONFIRMED, Offline, Status, injecting, refused, result, run
from sectors import Survey
from test_backup import serve
from test_pacctl_owners import ELSEWHERE, killed_after_a_write

ALTERED = ("is not what was written", "altered or older")


@pytest.fixture
def vault(folder):
    """old is a full backup, and new one on top of it, which holds data."""
    vault = Vault(Offline(folder))
    vault.volume.make()
    vault.old = vault.backup()
    vault.data = vault.volume.fill(2)
    vault.new = vault.backup()
    return vault


@pytest.mark.parametrize(("shape", "two_bases"), [([], False), (["--tree=dmt"], True)])
def test_a_flipped_bit_in_any_block_is_refused(folder, target, shape, two_bases):
    vault = serve(folder, target, 32, *shape, two_bases=two_bases)
    disk = vault.volume.connect()
    for block in (0, 100, 7000):
        disk.write(block, content(block, 1))
    vault.volume.seal()
    vault.backup(source=vault.running())
    disk.write(1, content(1, 2))
    vault.volume.seal()
    disk.write(2, content(2, 3))
    backup = vault.backup(source=vault.frozen_copy())
    layers, kinds = [Layer(path) for path in reversed(vault.files())], set()

    for sector in Survey(vault.volume):
        if sector.kind in ("nothing", "no record", "next record", "spare block"):
            continue
        layer = next(layer for layer in layers if address_of(sector) in layer.blocks)
        kinds.add((sector.kind, layers.index(layer)))
        # Also where a DMT's outlines are, and padding that no MAC covers.
        for offset in (40, 290, 2113, BLOCK - 1):
            layer.flip(layer.offsets[address_of(sector)] + offset)
            assert vault.verify(backup, status=Status.TAMPERED)["error"]["code"] == Code.ROLLBACK
        vault.assert_refused(backup, *ALTERED)
        layer.put_back()
    assert kinds >= {("data", 0), ("data", 1), ("leaf", 0), ("leaf", 1), ("sealed record", 0)}
    assert vault.restored(backup).startswith(content(0, 1) + content(1, 2) + content(2, 3))


def test_an_altered_header_or_index_is_refused(vault):
    layer = Layer(vault.new["file"])
    for offset in (0, 8, 16, 24, 32, 48, PARENT, RECORD, 1000, DIGEST):
        layer.flip(offset)
        vault.assert_refused(vault.new, "header that was altered")
    for offset in range(layer.index_at, len(layer.bytes), 4):
        layer.flip(offset)
        vault.verify(vault.new, status=Status.TAMPERED)
    for offset, value in itertools.product((16, 24, 32, 48, 56), (0, 1 << 62, (1 << 64) - 1)):
        layer.patch(offset, struct.pack("<Q", value), checksum=True)
        if offset < 48 or value:
            vault.assert_refused(vault.new, "malformed")


def test_swapped_blocks_are_refused(vault):
    layer = Layer(vault.new["file"])
    first, second = (
        layer.offsets[sector.number] for sector in Survey(vault.volume).all("data")[:2]
    )
    assert second == first + BLOCK
    layer.patch(first, layer.bytes[second:][:BLOCK] + layer.bytes[first:second])
    vault.assert_refused(vault.new, "of the volume is not what was written")


def test_a_file_that_is_cut_missing_or_no_file_is_refused(vault, folder):
    for layer in map(Layer, vault.files()):
        for size in (0, 100, BLOCK, layer.index_at, len(layer.bytes) - 1):
            os.truncate(layer.path, size)
            vault.assert_refused(vault.new, "cut short")
            layer.put_back()
        layer.patch(len(layer.bytes), b"x")
        vault.assert_refused(vault.new, "added to")
        layer.put_back()
        aside = layer.path.rename(folder / "aside")
        vault.assert_refused(vault.new, "is missing", "only other backups")
        for make in (os.mkfifo, os.mkdir, lambda path, to=aside: os.symlink(to, path)):
            make(layer.path)
            vault.assert_refused(vault.new, "not a regular file")
            (os.rmdir if layer.path.is_dir() else os.unlink)(layer.path)
        aside.rename(layer.path)
    vault.verify(vault.new)


def test_an_older_backup_does_not_pass_for_a_newer_one(vault):
    old, new = Layer(vault.old["file"]), Layer(vault.new["file"])
    new.path.write_bytes(old.bytes)
    vault.assert_refused(vault.new, "another backup")
    new.path.unlink()
    vault.assert_refused(vault.new, "only other backups")
    vault.assert_refused(vault.new, f".{vault.new['snapshot_id'][:16]}.layer")

    # The old backup in the new one's name, and with its record.
    old.path.unlink()
    old.path = new.path.with_name(new.path.name.replace(".01.", ".00."))
    old.patch(RECORD, new.bytes[RECORD:][:512], checksum=True)
    vault.assert_refused(vault.new, "altered or older")
    # And with its header area too.
    forged = bytearray(old.path.read_bytes())
    for address in (0, 8, 16, 24):
        forged[old.offsets[address] : old.offsets[address] + BLOCK] = new.blocks[address]
    old.path.write_bytes(forged)
    vault.assert_refused(vault.new, *ALTERED)


def test_a_layer_that_names_itself_as_its_parent_is_refused(vault):
    layer = Layer(vault.new["file"])
    layer.patch(PARENT, bytes.fromhex(vault.new["snapshot_id"]), checksum=True)
    vault.assert_refused(vault.new, "is missing")
    shutil.copy(layer.path, str(layer.path).replace(".01.", ".00."))
    vault.assert_refused(vault.new, "another backup")


def test_nothing_is_overwritten_without_force_or_for_a_bad_backup(vault, folder):
    volume, other = vault.volume, Offline(folder, name="other")
    other.make()
    latest = volume.fill(3)

    def refusal(status, code, base, anchor, *rest, backup=vault.new):
        words = vault.restore_words(backup, *rest, place=["-b", base, "-a", anchor])
        message = refused(folder, status, code, *words)
        assert list(vault.site.iterdir()) == []
        return message

    own, new = volume.params["anchor"], vault.anchor
    for base in (volume.image, vault.base):
        assert "--accept-rollback" in refusal(Status.REFUSED, UNCONFIRMED, base, own, "--force")
    # A mistyped base, in a restore that is meant to be in place.
    (plain := folder / "plain.img").write_bytes(b"x" * volume.image.stat().st_size)
    for base in (other.image, plain):
        message = refusal(Status.REFUSED, Code.BASE_NOT_BLANK, base, own, "--accept-rollback")
        assert "this volume's base" in message
    for base in (volume.image, other.image):
        assert "--force" in refusal(Status.REFUSED, Code.BASE_NOT_BLANK, base, new)
    refusal(Status.ANCHOR, Code.ANCHOR_TAKEN, other.image, other.params["anchor"], "--force")
    refusal(Status.ANCHOR, Code.SNAPSHOT, volume.image, vault.old["anchor"], "--force")
    refusal(Status.ANCHOR, Code.SNAPSHOT, vault.base, new, backup={"anchor": own})
    refusal(Status.ANCHOR, Code.ANCHOR_DOWN, volume.image, f"file:{folder}/absent/a", "--force")
    refusal(Status.USAGE, Code.BASE_TOO_SMALL, volume.key, new, "--force")
    refusal(Status.USAGE, Code.INVALID, vault.base, new, "-m", vault.site / "meta")
    layer = Layer(vault.new["file"])
    layer.flip(layer.index_at - 1)
    message = refusal(Status.TAMPERED, Code.ROLLBACK, volume.image, own, "--accept-rollback")
    assert message.count("is refused") == 1 and vault.new["file"] in message
    assert volume.contents() == latest

    # On a blank base that exists, the refusal comes late, and leaves nothing that opens.
    config.sparse_file(vault.base, 16 * MIB)
    vault.restore(vault.new, status=Status.TAMPERED)
    assert list(vault.site.iterdir()) == [vault.base]
    result("info", "-b", vault.base, status=Status.USAGE)
    layer.put_back()
    vault.restore(vault.new)
    assert vault.export().stdout == vault.data


def test_the_volume_goes_back_on_its_own_base_and_the_later_state_is_refused(vault):
    volume = vault.volume
    volume.fill(3)
    later = image.snapshot(volume.image)
    place = ["-b", volume.image, "-a", volume.params["anchor"]]
    assert (
        "clients_restarted" in vault.restore(vault.new, "--accept-rollback", place=place)["result"]
    )
    assert volume.contents() == vault.data
    image.restore(volume.image, later)
    volume.do("verify", status=Status.TAMPERED)


def test_a_volume_goes_back_on_its_own_two_bases(folder):
    (volume := Offline(folder)).add_meta()
    data, vault = volume.make(), Vault(volume)
    backup = vault.backup()
    volume.fill(2)
    place = ["-b", volume.image, *volume.more, "-a", volume.params["anchor"]]
    vault.restore(backup, "--accept-rollback", place=place)
    assert volume.contents() == data


def test_an_own_base_without_its_header_is_restored_by_force(vault):
    volume = vault.volume
    with volume.image.open("r+b") as base:
        base.write(b"x" * MIB)
    place = ["-b", volume.image, "-a", volume.params["anchor"], "--accept-rollback"]
    vault.restore(vault.new, place=place, status=Status.REFUSED)
    vault.restore(vault.new, "--force", place=place)
    assert volume.contents() == vault.data


def test_one_file_is_refused_in_two_roles(folder):
    (volume := Offline(folder)).add_meta()
    volume.make()
    vault = Vault(volume)
    backup, one, two = vault.backup(), vault.base, vault.site / "two"
    for base, meta, anchor in (one, one, two), (one, two, one), (one, two, two):
        place = ["-b", base, "-m", meta, "-a", f"file:{anchor}"]
        error = vault.restore(backup, place=place, status=Status.USAGE)["error"]
        assert "the same file" in error["message"] and list(vault.site.iterdir()) == []


def test_an_interrupted_restore_says_that_it_is_unfinished(vault):
    done = run(*vault.restore_words(vault.new), under=injecting("fdatasync", "signal=INT", 1))
    assert done.returncode == -signal.SIGINT and b"unfinished: repeat" in done.stderr
    assert "new anchor" in vault.restore(vault.new)["result"]


def test_a_backup_whose_anchor_is_lost_is_not_sent_to_adopt(vault):
    for command in (vault.verify, vault.restore):
        error = command({"anchor": vault.new_anchor()}, status=Status.ANCHOR)["error"]
        assert error["code"] == Code.ANCHOR_MISSING and "adopt" not in error["message"]


def test_nothing_is_overwritten_that_another_machine_may_still_write(vault, folder, target):
    volume = vault.volume
    killed_after_a_write(volume, target)
    reboot()
    place = ["-b", volume.image, "-a", volume.params["anchor"], "--accept-rollback"]
    words = vault.restore_words(vault.new, place=place)
    message = refused(folder, Status.IN_USE, Code.UNFENCED, *words, under=ELSEWHERE)
    assert "--base-fenced" in message
    left = image.Backup(volume)
    result(*words, "--base-fenced", under=ELSEWHERE)
    assert volume.contents() == vault.data
    # The owner's own machine needs nothing.
    left.restore()
    result(*words)


def test_a_restored_volume_that_has_been_used_is_not_restored_over(vault):
    assert not vault.restore(vault.new)["already_restored"]
    assert vault.restore(vault.new)["already_restored"]
    vault.restore(vault.old, status=Status.REFUSED)
    for data in (vault.data[:-BLOCK], b"new"):
        result("import", *vault.place(), "-k", vault.key, "--force", "-", input=data)
        vault.restore(vault.new, status=Status.REFUSED)


def test_the_original_is_not_taken_for_a_finished_restore(vault, folder):
    place = ["-b", vault.volume.image, "-a", vault.anchor]
    for flags in ([], ["--new-key-file", config.write_key(folder / "new.key", os.urandom(32))]):
        words = vault.restore_words(vault.new, *flags, place=place)
        refused(folder, Status.REFUSED, Code.BASE_NOT_BLANK, *words)


@pytest.mark.parametrize("kind", ["new", "two bases", "clone", "in place", "force"])
def test_a_killed_restore_opens_whole_or_not_at_all_and_is_repeated(folder, kind):
    vault = Vault(Offline(folder))
    if kind == "two bases":
        vault.volume.add_meta()
    vault.volume.do("format", "--size-mib=1")
    vault.volume.do("import", "-", input=(data := content(0, 1, MIB // BLOCK)))
    backup, key, kills = vault.backup(), vault.key, 0
    flags = {
        "in place": ["--accept-rollback"],
        "force": ["--force"],
        "clone": ["--new-key-file", folder / "new.key"],
    }.get(kind, [])
    if kind == "clone":
        key = config.write_key(flags[1], os.urandom(32))

    for call in ("ftruncate", "fdatasync", "fsync"):
        for when in itertools.count(1):
            vault.clear_site()
            if kind == "force":
                vault.base.write_bytes(b"x" * vault.volume.image.stat().st_size)
            if kind == "in place":
                vault.restore(backup)
                result("import", *vault.place(), "-k", key, "--force", "-", input=b"later")
            under = injecting(call, "signal=KILL", when)
            if (status := run(*vault.restore_words(backup, *flags), under=under).returncode) == 0:
                break
            assert status == -signal.SIGKILL
            kills += 1
            done = vault.export(key)
            assert done.returncode != Status.OK or done.stdout.rstrip(b"\0") in (
                data.rstrip(b"\0"),
                b"later",
            )
            vault.restore(backup, *flags)
            assert vault.export(key).stdout == data
    assert kills >= 10


def test_a_drill_runs_as_a_clone_beside_the_original_and_is_backed_up_in_turn(
    vault, folder, target
):
    drill = Volume(folder, 16 * MIB, "drill")
    place = ["-b", drill.image, "-a", drill.params["anchor"]]
    found = vault.restore(vault.new, "--new-key-file", drill.key, place=place)
    assert found["uuid"] != vault.new["uuid"]
    for volume in (vault.volume, drill):
        volume.attach(target)
        volume.open()
        assert volume.connect().read(0, 100) == vault.data[: 100 * BLOCK]
    drill.connect().write(0, content(0, 7))
    vault.key = drill.key
    backup = vault.backup(source=["drill", "-s", target.socket])
    assert vault.restored(backup) == content(0, 7) + vault.data[BLOCK:]


def test_each_command_draws_its_progress_on_a_terminal(vault):
    def shown(*words):
        terminal, line = pty.openpty()
        assert run(*words, stderr=line).returncode == Status.OK
        text = os.read(terminal, 65536).decode()
        os.close(terminal)
        os.close(line)
        return [phase for phase in ("scan", "copy", "verify") if f"{phase} [" in text]

    assert shown(*vault.backup_words(vault.new_anchor(), "--full")) == ["scan", "copy", "verify"]
    assert shown(*vault.restore_words(vault.new)) == ["scan", "copy", "verify"]
    assert shown("verify-backup", *vault.reading(vault.new)) == ["scan", "verify"]
