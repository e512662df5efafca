# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl move-anchor."""

import hashlib
import itertools
import shutil
import signal

import pytest

import image
from etcd import Cluster
from harness.volume import Code
from pacctl import MOVED, Offline, Status, injecting, result, run
from tpm import Tpm

NEXT_FILE = ".anchor.pac-swap"


class Move:
    """Each anchor has its own folder, so that a kill can be aimed at it."""

    def __init__(self, folder):
        self.folders = [folder / name for name in ("old", "new", "third")]
        self.old, self.new, self.third = (f"file:{path}/anchor" for path in self.folders)
        self._empty()
        self.volume = Offline(folder, anchor=self.old)
        self.volume.do("format", "--size-mib=1")
        self.volume.do("import", "-", input=b"data")
        self._base = image.snapshot(self.volume.image)
        self._record = (self.folders[0] / "anchor").read_bytes()

    def reset(self):
        self._empty()
        image.restore(self.volume.image, self._base)
        (self.folders[0] / "anchor").write_bytes(self._record)

    def run(self, source, destination, **options):
        words = self.volume.words("move-anchor", "--to", destination, anchor=source)
        return run(*words, **options).returncode

    def kills(self):
        """Kill the move at each sync in turn: before and after every change of an anchor."""
        for watched, sync in itertools.product(self.folders[:2], ("fsync", "fdatasync")):
            paths = [watched, watched / NEXT_FILE, watched / "anchor"]
            for when in itertools.count(1):
                self.reset()
                under = injecting(sync, "signal=KILL", when, paths)
                if (status := self.run(self.old, self.new, under=under)) == Status.OK:
                    break
                assert status == -signal.SIGKILL
                yield

    def usable(self):
        """The anchors that open the volume for writing. Each is tried on the same state."""
        found, base = [], image.snapshot(self.volume.image)
        for uri, path in zip((self.old, self.new, self.third), self.folders, strict=True):
            if (path := path / "anchor").exists():
                record = path.read_bytes()
                if run(*self.volume.words("recover", anchor=uri)).returncode == Status.OK:
                    found.append(uri)
                    path.write_bytes(record)
                    image.restore(self.volume.image, base)
        return found

    def check_done(self):
        assert [path for path in self.folders if (path / "anchor").exists()] == self.folders[1:2]
        assert self.usable() == [self.new]

    def _empty(self):
        for path in self.folders:
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()


@pytest.fixture
def move(folder):
    return Move(folder)


def test_a_repeat_finishes_a_move_that_was_killed_at_any_step(move):
    seen = set()
    for _ in move.kills():
        seen.add(tuple(usable := move.usable()))
        # Service may resume before anybody repeats the command.
        for anchor in usable:
            move.volume.do("import", "--force", "-", input=b"later", anchor=anchor)
        assert move.run(move.old, move.new) == Status.OK
        move.check_done()
        assert move.volume.contents(move.new).rstrip(b"\0") == (b"later" if usable else b"data")
    assert seen == {(move.old,), (), (move.new,)}


def test_a_change_of_mind_after_a_kill_makes_no_second_anchor(move):
    outcomes = set()
    for _ in move.kills():
        move.run(move.old, move.third)
        move.run(move.new, move.old)
        move.run(move.old, move.new)
        (usable,) = move.usable()
        outcomes.add(usable)
    assert outcomes == {move.new, move.third}


def test_a_move_whose_destination_is_lost_ends_by_adopting(move):
    next(_ for _ in move.kills() if not move.usable())
    assert result("info", "-a", move.old)["anchor_state"] == "moving"
    move.volume.refuses(Status.ANCHOR, MOVED, "recover")
    move.volume.refuses(Status.ANCHOR, MOVED, "info", anchor=move.new)
    (move.folders[1] / "anchor").unlink()
    assert "adopt" in move.volume.refuses(Status.ANCHOR, MOVED, "move-anchor", "--to", move.new)
    assert move.volume.do("adopt", "--accept-rollback")["adopted"]
    assert move.usable() == [move.old]
    assert move.volume.contents().startswith(b"data")


def test_a_move_that_the_first_release_began_is_finished(move):
    """That release put the token in place of the record's owner."""
    next(_ for _ in move.kills() if not move.usable())
    record = bytearray((path := move.folders[0] / "anchor").read_bytes())
    record[32:48], record[368:384] = record[368:384], bytes(16)
    path.write_bytes(record[:-32] + hashlib.sha256(record[:-32]).digest())
    assert move.run(move.old, move.new) == Status.OK
    move.check_done()


def test_a_refused_move_leaves_the_old_anchor(folder):
    volume, other = Offline(folder), Offline(folder, name="other")
    volume.make()
    other.make()
    copy = shutil.copy(volume.anchor, folder / "copy")
    for status, code, destination in (
        (Status.ANCHOR, Code.ANCHOR_TAKEN, other.params["anchor"]),
        (Status.ANCHOR, Code.ANCHOR_TAKEN, f"file:{copy}"),
        (Status.ANCHOR, Code.ANCHOR_DAMAGED, f"file:{other.key}"),
        (Status.ANCHOR, Code.ANCHOR_DOWN, f"file:{folder}/absent/anchor"),
        (Status.USAGE, Code.INVALID, "memory:"),
        (Status.USAGE, Code.INVALID, volume.params["anchor"]),
        (Status.IN_USE, Code.IN_USE, f"file:{folder}/./{volume.anchor.name}"),
    ):
        volume.refuses(status, code, "move-anchor", "--to", destination)
    words, lost = ["move-anchor", "--to"], f"file:{folder}/lost"
    volume.refuses(Status.ANCHOR, Code.ANCHOR_FOREIGN, *words, other.params["anchor"], anchor=lost)
    volume.refuses(Status.ANCHOR, Code.ANCHOR_MISSING, *words, f"file:{folder}/new", anchor=lost)
    volume.key = other.key
    volume.refuses(Status.KEY, Code.WRONG_KEY, *words, f"file:{folder}/new")


def test_a_volume_moves_through_a_tpm_and_etcd_and_still_detects_a_rollback(folder):
    """Each command must give up its lease, which would outlast the test."""
    volume = Offline(folder)
    volume.more = ["--lease-ms=600000"]
    volume.make()
    old_base, file = image.snapshot(volume.image), volume.params["anchor"]
    with Tpm(folder) as tpm, Cluster(folder, size=1, tls=False) as cluster:
        for version, destination in enumerate((tpm.uri(), cluster.uri("pac"), file), 2):
            volume.do("move-anchor", "--to", destination)
            volume.refuses(Status.ANCHOR, Code.ANCHOR_MISSING, "info")
            volume.params["anchor"] = destination
            assert volume.fill(version) == volume.contents()
    image.restore(volume.image, old_base)
    volume.refuses(Status.TAMPERED, Code.ROLLBACK, "verify")


def test_a_move_that_was_abandoned_before_a_reencryption_can_be_made_later(folder, target, tpm):
    """The reservation in the TPM is under a secret that the volume no longer has."""
    volume = Offline(folder)
    data, words = volume.make(), ["move-anchor", "--to", tpm.uri()]
    failing = injecting("fsync", "error=EIO", 1, [folder / f".{volume.anchor.name}.pac-swap"])
    volume.do(*words, under=failing, status=Status.ANCHOR)
    assert result("info", "-a", tpm.uri())["anchor_state"] == "moving"

    volume.attach(target)
    volume.open()
    volume.call("rekey", key_name=volume.key_name, reencrypt=True)
    assert volume.await_task("reencrypt")["state"] == "finished"
    volume.close()
    volume.detach()

    volume.do(*words)
    assert volume.contents(tpm.uri()) == data
