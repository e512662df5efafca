# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl verify, recover and adopt."""

import itertools
import signal

import pytest

import image
from harness.config import BLOCK
from harness.volume import Code
from model import content
from pacctl import DAMAGED, SIZE, UNCONFIRMED, Offline, Status, injecting, listed, run
from pages import LEAF_ENTRIES, Tree
from refusal import files_in


def test_only_recover_changes_a_crashed_volume(folder, target):
    volume = Offline(folder, seal_interval_ms=0)
    data = content(0, 2, 2) + volume.make()[2 * BLOCK :]
    volume.attach(target)
    volume.open()
    disk = volume.connect()
    disk.write(0, data[:BLOCK], fua=True)
    disk.write(1, data[BLOCK : 2 * BLOCK])
    target.kill()
    volume.disconnect()

    before = files_in(folder)
    found = volume.do("verify")
    assert (found["recovered_records"], found["verified_blocks"]) == (2, SIZE // BLOCK)
    assert volume.contents() == data
    assert files_in(folder) == before

    assert volume.do("recover")["recovered_records"] == 2
    assert volume.do("info")["recovered_records"] == 0
    assert volume.contents() == data


def test_verify_lists_every_bad_block(folder):
    """There are more ranges than the engine's stats hold."""
    volume = Offline(folder)
    volume.make("--cipher=none")
    blocks = [*range(0, 200, 2), *range(LEAF_ENTRIES * 3 - 2, LEAF_ENTRIES * 3 + 2)]
    pblocks = {data: at for at, data in image.snapshot(volume.image).items()}
    image.patch(volume.image, {pblocks[content(at, 1)]: content(at, 9) for at in blocks})

    found = volume.do("verify", status=Status.DAMAGED)
    assert listed(found) == [*((at, 1) for at in blocks[:100]), (blocks[100], 4)]
    assert (found["bad_blocks"], found["bad_metadata"]) == (104, 0)
    assert b"\n  286-289\n" in run(*volume.words("verify")).stdout


def test_a_spoilt_header_is_found_and_repaired(folder):
    volume = Offline(folder)
    volume.make()
    volume.spoil(16)
    volume.refuses(Status.DAMAGED, DAMAGED, "verify")
    assert volume.do("recover", "--mark-lost")["bad_blocks"] == 0
    volume.do("verify")
    volume.spoil(0)
    volume.spoil(16)
    volume.refuses(Status.TAMPERED, Code.HEADER, "verify")


@pytest.mark.parametrize("tree", ["balanced", "dmt"])
def test_blocks_under_a_bad_page_are_given_up_only_on_request(folder, tree):
    volume = Offline(folder)
    data = bytearray(volume.make(f"--tree={tree}"))
    volume.spoil(Tree(volume).address((0, 2)))
    beneath = [(2 * LEAF_ENTRIES, LEAF_ENTRIES)]

    assert volume.do("recover")["lost_blocks"] == 0
    found = volume.do("verify", status=Status.DAMAGED)
    assert listed(found) == beneath
    assert "--mark-lost" in found["error"]["message"]

    for words in (["recover", "--mark-lost"], ["recover", "--mark-lost"], ["verify"]):
        found = volume.do(*words, status=Status.DAMAGED)
        assert (listed(found), found["lost_blocks"]) == (beneath, LEAF_ENTRIES)
        assert "--mark-lost" not in found["error"]["message"]

    out = folder / "out"
    volume.refuses(Status.DAMAGED, DAMAGED, "export", out)
    assert listed(volume.do("export", "--zero-bad", out, status=Status.DAMAGED)) == beneath
    data[2 * LEAF_ENTRIES * BLOCK : 3 * LEAF_ENTRIES * BLOCK] = bytes(LEAF_ENTRIES * BLOCK)
    assert out.read_bytes() == data

    volume.do("import", "--force", out)
    assert volume.do("verify")["lost_blocks"] == 0
    assert volume.contents() == data


@pytest.mark.parametrize("mishap", ["lost anchor", "old anchor", "old base"])
def test_adopting_needs_a_confirmation_and_protects_again(folder, mishap):
    volume = Offline(folder)
    data = volume.make()
    old_base, old_anchor = image.snapshot(volume.image), volume.anchor.read_bytes()
    newer = volume.fill(2)
    if mishap == "old base":
        image.restore(volume.image, old_base)
        refusal = Status.TAMPERED, Code.ROLLBACK
    elif mishap == "old anchor":
        volume.anchor.write_bytes(old_anchor)
        refusal, data = (Status.ANCHOR, Code.ANCHOR_BEHIND), newer
    else:
        volume.anchor.unlink()
        refusal, data = (Status.ANCHOR, Code.ANCHOR_MISSING), newer

    for words in (["verify"], ["recover", "--mark-lost"], ["import", "--force", "-"]):
        volume.refuses(*refusal, *words)
    assert "gives up rollback" in volume.refuses(Status.REFUSED, UNCONFIRMED, "adopt")
    done = run(*volume.words("adopt", "--accept-rollback"))
    assert done.returncode == Status.OK and b"gives up rollback" in done.stderr
    assert volume.contents() == data

    before = files_in(folder)
    assert not volume.do("adopt", "--accept-rollback")["adopted"]
    assert files_in(folder) == before

    adopted = image.snapshot(volume.image)
    volume.fill(3)
    image.restore(volume.image, adopted)
    volume.refuses(Status.TAMPERED, Code.ROLLBACK, "verify")


def test_a_preview_shows_how_old_the_disk_is(folder):
    volume = Offline(folder)
    volume.make()
    old_base, old = image.snapshot(volume.image), volume.do("info")["seal_counter"]
    for version in range(2, 6):
        volume.fill(version)
    latest = volume.do("info")["seal_counter"]
    image.restore(volume.image, old_base)

    found = volume.do("adopt", status=Status.REFUSED)
    assert found["seal_counter"] == old < latest
    assert (found["disk_counter"], found["anchor_counter"]) == (old, latest)
    volume.anchor.unlink()
    found = volume.do("adopt", status=Status.REFUSED)
    assert found["disk_counter"] == old and "anchor_counter" not in found


def test_adopting_needs_the_key_and_takes_no_other_anchor(folder):
    volume, other = Offline(folder), Offline(folder, name="other")
    volume.make()
    other.make()
    words = ["adopt", "--accept-rollback"]
    volume.refuses(Status.ANCHOR, Code.ANCHOR_FOREIGN, *words, anchor=other.params["anchor"])
    volume.refuses(Status.ANCHOR, Code.ANCHOR_DAMAGED, *words, anchor=f"file:{other.key}")
    volume.anchor.unlink()
    volume.key = other.key
    volume.refuses(Status.KEY, Code.WRONG_KEY, *words)


def test_the_previous_checkpoint_stands_in_for_a_damaged_one(folder):
    """The root would be rebuilt if every leaf still had its envelope."""
    volume = Offline(folder)
    data, tree = volume.make(), Tree(volume)
    volume.spoil(tree.address(tree.top))
    image.patch(volume.image, {tree.address((0, 1)): image.EMPTY})
    volume.anchor.unlink()
    volume.refuses(Status.TAMPERED, Code.ROLLBACK, "adopt", "--accept-rollback")
    assert volume.do("adopt", "--accept-rollback", "--previous")["adopted"]
    assert volume.contents() == data


def test_a_repeat_finishes_a_command_that_was_killed_at_any_flush(folder):
    volume, data = Offline(folder), content(0, 1, 8)

    def kill_and_repeat(*words, may_be_done=()):
        base = image.snapshot(volume.image)
        record = volume.anchor.read_bytes() if volume.anchor.exists() else None
        for when in itertools.count(1):
            image.restore(volume.image, base)
            volume.anchor.unlink(missing_ok=True)
            if record:
                volume.anchor.write_bytes(record)
            under = injecting("fdatasync", "signal=KILL", when)
            if (status := run(*volume.words(*words), input=data, under=under).returncode) == 0:
                assert when > 1
                return
            assert status == -signal.SIGKILL
            assert run(*volume.words(*words), input=data).returncode in (Status.OK, *may_be_done)
            yield volume.contents().rstrip(b"\0")

    assert set(kill_and_repeat("format", "--size-mib=1", may_be_done=[Status.ANCHOR])) == {b""}
    assert set(kill_and_repeat("import", "--force", "-")) == {data.rstrip(b"\0")}
    volume.anchor.unlink()
    assert set(kill_and_repeat("adopt", "--accept-rollback")) == {data.rstrip(b"\0")}
