# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl snapshot, delete-snapshot, clone, revert and rekey, and other commands on a snapshot."""

import fcntl
import hashlib
import itertools
import os
import shutil
import signal
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import replace

import pytest
from cryptography.exceptions import InvalidTag

import image
from damage import BadDisk
from envelopes import ENTRY, Keys
from harness.config import BLOCK, MIB
from harness.volume import Code
from model import content
from pacctl import DAMAGED, UNCONFIRMED, Offline, Status, injecting, refused, result, run
from pages import LEAF_ENTRIES
from refusal import files_in
from sectors import Survey
from specimens import Specimen
from test_golden import unpack
from test_pacctl_owners import killed_after_a_write
from test_pacctl_running import table
from tpm import INDEX

CLUSTER_OPTIONS = {"size": 1, "tls": False}
UUID = "0f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9"
MAX_ANCESTORS = 16
# Of a clone's header: each ancestor's uuid, and then the tag and the ancestors' volume keys.
LINEAGE = struct.Struct(f"<2296x{'16s4x' * MAX_ANCESTORS}16s1024s")


def bases(volume):
    return [volume.image, *volume.more[1:]]


def uri(volume):
    return volume.params["anchor"]


def copied(volume, name, anchor=None):
    """A copy of the bases and the key, with an anchor that does not exist yet."""
    twin = Offline(volume.folder, name=name)
    twin.params["anchor"] = anchor or uri(twin)
    twin.more = volume.more and ["--meta", volume.folder / f"{name}.meta"]
    for source, path in zip(bases(volume), bases(twin), strict=True):
        subprocess.check_call(["cp", "--sparse=always", source, path])
    shutil.copy(volume.key, twin.key)
    return twin


def snapshot_of(volume, name="snapshot", anchor=None):
    snapshot = copied(volume, name, anchor)
    assert volume.do("snapshot", "--snapshot-anchor", uri(snapshot))["snapshot"]
    return snapshot


def cloning(snapshot, name, anchor=None):
    """A copy of a snapshot with a new key, and the command line that makes a clone of it."""
    clone = copied(snapshot, name, anchor)
    clone.key.write_bytes(os.urandom(32))
    words = clone.words("clone", "--snapshot-anchor", uri(snapshot), "--new-key-file", clone.key)
    words[words.index("-k") + 1] = snapshot.key
    return clone, words


def clone_of(snapshot, name, anchor=None):
    clone, words = cloning(snapshot, name, anchor)
    result(*words)
    return clone


def rewrite(volume, target, data, block):
    """Write one block through a target, and return what the volume then holds."""
    volume.attach(target)
    volume.open()
    volume.connect().write(block, written := os.urandom(BLOCK))
    volume.close()
    volume.detach()
    return data[: block * BLOCK] + written + data[(block + 1) * BLOCK :]


def every_key(volume):
    """Keys for each volume key that the volume's own key reveals: its own, then its ancestors'."""
    header = image.snapshot(volume.image)[0]
    own = Keys(header, volume.key.read_bytes())
    found, (count,) = [own], struct.unpack_from("<I", header, 4040)
    *uuids, tag, wrapped = LINEAGE.unpack_from(header)
    for i, parity in itertools.product(range(count), range(2)):
        plain = own._unwrap(own._volume, b"ancestors", header[512:524], wrapped + tag)
        found.append(ancestor := copy(own))
        ancestor.uuid = uuids[i]
        ancestor._volume = ancestor._previous = plain[64 * i + 32 * parity :][:32]
    return found


def loot(keys, volume):
    """What these keys decrypt of a volume's first blocks, even with the volume's own leaves."""
    own, base = every_key(volume), image.snapshot(volume.image)
    entries, found = set(), set()
    for key, leaf in itertools.product(own, base.values()):
        with suppress(InvalidTag):
            entries.update(enumerate(ENTRY.iter_unpack(key.entries(0, leaf))))
    for key, uuid in itertools.product(keys, {key.uuid for key in own}):
        (key := copy(key)).uuid = uuid
        for block, entry in entries:
            with suppress(InvalidTag):
                found.add(key.block(block, entry, base.get(entry[-1], image.EMPTY)))
    return found


@pytest.fixture
def origin(folder):
    volume = Offline(folder, name="origin")
    volume.do("format", "--size-mib=1")
    volume.data = content(0, 1, LEAF_ENTRIES).ljust(MIB, b"\0")
    volume.do("import", "-", input=volume.data)
    return volume


@pytest.fixture
def snapshot(origin):
    return snapshot_of(origin)


@pytest.fixture(params=["file", "tpm", "etcd"])
def anchors(request, folder):
    """anchors() names a new anchor of one kind."""
    numbers = itertools.count(int(INDEX, 16))
    if request.param == "file":
        return lambda: f"file:{folder}/{next(numbers)}"
    if request.param == "tpm":
        tpm = request.getfixturevalue("tpm")
        return lambda: tpm.uri(hex(next(numbers)))
    cluster = request.getfixturevalue("cluster")
    return lambda: cluster.uri(f"{folder.name}/{next(numbers)}")


def test_a_snapshot_is_shared_cloned_returned_to_and_deleted(origin, anchors):
    origin.do("move-anchor", "--to", live := anchors())
    origin.params["anchor"] = live
    snapshot = snapshot_of(origin, anchor=anchors())
    later = content(0, 2).ljust(MIB, b"\0")
    origin.do("import", "--force", "-", input=later)

    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(snapshot.contents) for _ in range(3)]
        clones = [pool.submit(clone_of, snapshot, f"c{i}", anchors()) for i in range(3)]
    assert [reader.result() for reader in readers] == [origin.data] * 3
    clones = [clone.result() for clone in clones]
    assert len({volume.do("verify")["uuid"] for volume in (origin, *clones)}) == 4

    words = ["revert", "--snapshot-anchor", uri(snapshot)]
    origin.refuses(Status.ANCHOR, Code.ANCHOR_BEHIND, *words)
    assert (reverted := copied(snapshot, "reverted", live)).do(*words)["kept_out"] == "all"
    assert reverted.contents() == snapshot.contents() == origin.data
    origin.refuses(Status.TAMPERED, Code.ROLLBACK, "verify")

    deleting = ["delete-snapshot", "--snapshot-anchor"]
    for other in (live, uri(clones[0])):
        refused(origin.folder, Status.ANCHOR, Code.SNAPSHOT, *deleting, other)
    assert result(*deleting, uri(snapshot))["deleted"]
    refused(origin.folder, Status.ANCHOR, Code.ANCHOR_MISSING, *deleting, uri(snapshot))
    snapshot.refuses(Status.ANCHOR, Code.ANCHOR_MISSING, "verify")
    assert [volume.contents() for volume in (reverted, *clones)] == [origin.data] * 4


def test_a_record_is_copied_with_its_secret_and_never_replaced(origin, snapshot, anchors):
    identity = snapshot.do("info")["snapshot_id"]
    second = anchors()
    for _ in range(2):
        assert snapshot.do("snapshot", "--snapshot-anchor", second)["snapshot_id"] == identity
    origin.do("recover")
    origin.refuses(Status.ANCHOR, Code.ANCHOR_TAKEN, "snapshot", "--snapshot-anchor", second)
    assert snapshot.do("verify", anchor=second)["snapshot_id"] == identity


def test_a_reader_changes_no_record_and_shares_only_a_snapshots(origin, anchors, target):
    origin.do("move-anchor", "--to", live := anchors())
    origin.params["anchor"] = live
    snapshot = snapshot_of(origin, anchor=anchors())
    for volume, status in ((origin, Status.IN_USE), (snapshot, Status.OK)):
        volume.attach(target)
        volume.open(read_only=True)
        assert volume.connect().read(0) == content(0, 1)
        volume.do("verify", status=status)
        # On another copy of the base, only the anchor can keep a writer out.
        twin = copied(volume, "twin", uri(volume))
        twin.do("recover", status=status or Status.ANCHOR)
        twin.image.unlink()
        twin.key.unlink()
        volume.close()
        volume.detach()
    # The same record of a snapshot comes only from the same state.
    origin.do("snapshot", "--snapshot-anchor", uri(snapshot))


def test_a_damaged_snapshot_is_salvaged_and_left_as_it_is(folder, anchors):
    data = (origin := Offline(folder)).make("--cipher=none")
    (snapshot := snapshot_of(origin, anchor=anchors())).spoil_data(0)
    snapshot.refuses(Status.DAMAGED, DAMAGED, "verify")
    done = run(*snapshot.words("export", "--zero-bad", "-"))
    assert (done.returncode, done.stdout) == (Status.DAMAGED, bytes(BLOCK) + data[BLOCK:])


def test_status_marks_snapshots_clones_and_freezes(snapshot, target, folder):
    clone = clone_of(snapshot, "clone")
    for volume in (clone, snapshot):
        volume.attach(target)
        volume.open(read_only=volume is snapshot)
    clone.call("freeze", snapshot_anchor=f"file:{folder}/frozen", timeout_ms=60_000)
    assert [row[1] for row in table(target.socket)] == ["online,clone,frozen", "online,snapshot"]
    clone.call("thaw")


def test_a_snapshot_writes_only_its_anchor(origin, folder):
    before = files_in(folder)
    made = origin.do("snapshot", "--snapshot-anchor", anchor := f"file:{folder}/new")
    after = files_in(folder)
    assert after.pop("new") and after == before
    assert made["snapshot_id"] == (folder / "new").read_bytes()[-32:].hex()
    assert origin.contents(anchor) == origin.contents() == origin.data
    assert not origin.do("info")["snapshot"]

    origin.do("import", "--force", "-", input=b"later")
    origin.refuses(Status.ANCHOR, Code.ANCHOR_BEHIND, "verify", anchor=anchor)


@pytest.mark.parametrize("format_", [1, 2])
def test_a_snapshot_waits_for_the_recovery_of_unsealed_writes(folder, origin, target, format_):
    volume = origin if format_ == 2 else unpack("balanced-aes-256-gcm", folder)[0]
    killed_after_a_write(volume, target)
    words = ["snapshot", "--snapshot-anchor", f"file:{folder}/new"]
    assert "pacctl recover" in volume.refuses(Status.FAILED, Code.BUSY, *words)
    volume.do("recover")
    assert snapshot_of(volume).contents().startswith(content(0, 7, 2))


def test_readers_share_a_snapshot_on_a_read_only_mount(origin, snapshot, folder):
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    # A target's base bdev may be open for writing, though the snapshot on it takes no write.
    with snapshot.image.open("r+b") as base, snapshot.anchor.open() as anchor:
        fcntl.flock(base, fcntl.LOCK_SH)
        fcntl.flock(anchor, fcntl.LOCK_EX)
        for command in ("info", "verify", "key list"):
            found = snapshot.do(command, under=under)
            assert (found["snapshot"], found["ancestors"]) == (True, 0)
            assert not found.get("in_use")
        assert run(*snapshot.words("export", "-"), under=under).stdout == origin.data
        assert result("info", "-a", uri(snapshot), under=under)["anchor_state"] == "snapshot"

    # A live anchor is read there too, and still keeps its reader and its owner apart.
    origin.do("verify", under=under)
    with origin.anchor.open() as anchor:
        fcntl.flock(anchor, fcntl.LOCK_EX)
        origin.refuses(Status.IN_USE, Code.IN_USE, "verify", under=under)


def test_no_command_changes_a_snapshot(origin, snapshot, folder):
    result("keygen", key := folder / "next")
    other = snapshot_of(origin, "other")
    for words in (
        ["format", "--force"],
        ["import", "--force", key],
        ["import", "--create", "--force", key],
        ["adopt"],
        ["adopt", "--accept-rollback"],
        ["recover"],
        ["upgrade"],
        ["rekey"],
        ["key add", key],
        ["key remove", key],
        ["move-anchor", "--to", f"file:{folder}/new"],
        ["revert", "--snapshot-anchor", uri(other)],
        ["clone", "--snapshot-anchor", uri(other), "--new-key-file", key],
    ):
        assert "never changes" in snapshot.refuses(Status.ANCHOR, Code.SNAPSHOT, *words)
    for source in (uri(origin), f"file:{folder}/lost"):
        origin.refuses(
            Status.ANCHOR, Code.SNAPSHOT, "move-anchor", "--to", uri(other), anchor=source
        )


def test_a_clone_rewrites_no_data_and_says_what_it_shares(folder):
    origin = Offline(folder)
    origin.make()
    clone, words = cloning(snapshot := snapshot_of(origin), "clone")
    done = run(*words, "--uuid", UUID)
    assert done.returncode == Status.OK
    assert b"is now a clone" in done.stdout.splitlines()[0]
    (line,) = (line for line in done.stdout.decode().splitlines() if "volume key" in line)
    assert "pacctl rekey" in line
    assert len(image.changed(image.snapshot(snapshot.image), image.snapshot(clone.image))) <= 8
    found = clone.do("verify")
    assert (found["uuid"], found["ancestors"], found["repaired_metadata"]) == (UUID, 1, 0)
    assert len(clone.do("key list")["key_ids"]) == 1


def test_a_clones_key_reads_nothing_that_its_kin_write(origin, snapshot, target):
    first, second = (clone_of(snapshot, name) for name in ("first", "second"))
    family = (origin, first, second)
    written = {volume: rewrite(volume, target, origin.data, 0)[:BLOCK] for volume in family}
    for holder, victim in itertools.permutations(family, 2):
        words = victim.words("verify")
        words[words.index("-k") + 1] = holder.key
        refused(origin.folder, Status.KEY, Code.WRONG_KEY, *words)
    for holder, victim in itertools.product(family, (first, second)):
        found = loot(every_key(holder), victim)
        assert content(1, 1) in found
        assert (written[victim] in found) == (holder is victim)

    # Only a re-encryption hides the inherited blocks, and what the origin goes on to write.
    for victim in (origin, second):
        assert loot(every_key(first), victim)
        assert victim.do("rekey")["ancestors"] == 0
        assert not loot(every_key(first), victim)
        assert victim.contents() == written[victim] + origin.data[BLOCK:]
    assert len(every_key(second)) == 1


def test_no_state_passes_for_a_relatives(origin, snapshot):
    first, second = (clone_of(snapshot, name) for name in ("first", "second"))
    # With one key for all, only the anchors tell them apart.
    for clone in (first, second):
        clone.do("rekey", "--new-key-file", origin.key)
        clone.refuses(Status.KEY, Code.WRONG_KEY, "info")
        clone.key = origin.key
    origin.do("import", "--force", "-", input=b"later")
    for volume, other in itertools.permutations((origin, snapshot, first, second), 2):
        error = run(*volume.words("verify", anchor=uri(other))).returncode
        assert error in (Status.ANCHOR, Status.TAMPERED), (volume.name, other.name)

    # Nor does a clone's header make a fresh copy of the snapshot that clone.
    third = clone_of(snapshot, "third")
    headers = {at: image.snapshot(third.image)[at] for at in (0, 16)}
    third.do("import", "--force", "-", input=b"later")
    image.restore(third.image, image.snapshot(snapshot.image) | headers)
    third.refuses(Status.TAMPERED, Code.ROLLBACK, "verify")


def test_a_clone_has_a_tpm_secret_of_its_own(folder, tpm):
    """A secret of format 1 comes from the lasting key, which every clone inherits."""
    snapshot = snapshot_of(unpack("balanced-aes-256-gcm", folder)[0])
    clone, sibling = clone_of(snapshot, "clone", tpm.uri()), clone_of(snapshot, "sibling")
    header = image.snapshot(sibling.image)[0]
    own, (keys, *ancestors) = every_key(clone)[0], every_key(sibling)
    nonce, tag, wrapped = struct.unpack_from("<12s16s4x64s", header, 512)
    lasting = keys._unwrap(keys._volume, b"kept", nonce, wrapped + tag)[:32]

    def opens_index(salt, parent):
        (unsalted := copy(salt)).uuid = b""
        secret = salt._derive(parent, b"anchor", 0)
        password = unsalted._derive(secret, b"bdev_pac tpm2 index", int(INDEX, 16))
        with suppress(subprocess.CalledProcessError):
            return tpm.tool("nvread", "--size=512", f"--auth=hex:{password.hex()}", INDEX)

    assert opens_index(own, own._volume) == tpm.record()
    for salt in (own, keys, ancestors[0]):
        for parent in (lasting, keys._volume, ancestors[0]._volume):
            assert not opens_index(salt, parent)


def test_a_forged_snapshot_in_a_tpm_is_neither_read_nor_cloned(origin, tpm):
    snapshot = snapshot_of(origin, anchor=tpm.uri())
    tpm.forge(tpm.record())
    snapshot.refuses(Status.ANCHOR, Code.ANCHOR_FOREIGN, "verify")
    refused(origin.folder, Status.ANCHOR, Code.ANCHOR_FOREIGN, *cloning(snapshot, "clone")[1])
    words = ["snapshot", "--snapshot-anchor", f"file:{origin.folder}/new"]
    snapshot.refuses(Status.ANCHOR, Code.ANCHOR_FOREIGN, *words)


def test_clones_of_clones_reach_the_limit_and_a_rekey_lifts_it(origin, target):
    volume, data = origin, origin.data
    for depth in range(1, MAX_ANCESTORS + 1):
        volume = clone_of(snapshot_of(volume, f"s{depth}"), f"c{depth}")
        data = rewrite(volume, target, data, depth)
    assert volume.do("verify")["ancestors"] == MAX_ANCESTORS
    assert volume.contents() == data

    _, words = cloning(snapshot_of(volume), "refused")
    assert "re-encrypt" in refused(origin.folder, Status.USAGE, Code.INVALID, *words)
    volume.do("rekey")
    last = clone_of(snapshot_of(volume, "again"), "last")
    assert (last.do("verify")["ancestors"], last.contents()) == (1, data)


@pytest.mark.parametrize("name", ["balanced-none", "dmt-aes-128-gcm", "reencrypted", "two-bases"])
def test_a_volume_of_format_1_gives_clones_of_format_2(folder, name):
    volume, expected = unpack(name, folder)
    child = clone_of(snapshot := snapshot_of(volume), "child")
    grandchild = clone_of(snapshot_of(child, "second"), "grandchild")
    assert [each.do("verify")["format"] for each in (snapshot, child, grandchild)] == [1, 2, 2]
    child.do("upgrade")
    assert grandchild.do("rekey")["ancestors"] == 0
    for each in (snapshot, child, grandchild):
        each.do("verify")
        assert hashlib.sha256(each.contents()).hexdigest() == expected["sha256"]


def test_a_clone_of_two_bases_takes_neither_from_a_sibling(folder):
    (origin := Offline(folder)).add_meta()
    data = origin.make()
    first, second = (clone_of(snapshot_of(origin), name) for name in ("first", "second"))
    assert first.contents() == data
    assert first.fill(2) == first.contents()
    second.image = first.image
    for command in ("verify", "key list"):
        second.refuses(Status.USAGE, Code.NOT_A_VOLUME, command)


def kills(prepare, among=("pwrite64", "fdatasync", "fsync")):
    """Kill the command that prepare(name) gives at each write and sync of a base or an anchor."""
    for calls in among:
        for when in itertools.count(1):
            volume, words = prepare(f"{calls}-{when}")
            status = run(*words, under=injecting(calls, "signal=KILL", when)).returncode
            if status == Status.OK:
                break
            assert status == -signal.SIGKILL
            yield volume, words


@pytest.mark.parametrize("two_bases", [False, True])
def test_a_repeat_finishes_a_clone_that_was_killed_at_any_step(folder, origin, two_bases):
    origin = unpack("two-bases", folder)[0] if two_bases else origin
    snapshot, data, states = snapshot_of(origin), origin.contents(), set()
    for clone, words in kills(lambda name: cloning(snapshot, name)):
        state = clone.anchor.exists() and result("info", "-a", uri(clone))["anchor_state"]
        states.add(state)
        if state == "cloning":
            clone.do("recover", status=Status.FAILED)
        result(*words, status=Status.ANCHOR if state == "ready" else Status.OK)
        assert clone.contents() == data
        clone.do("recover")
        assert clone.do("verify")["ancestors"] == 1
    assert states == {False, "cloning", "ready"}


def test_a_clone_secures_the_second_header_before_it_replaces_the_first(folder, origin):
    """On a mirror, the second copy may be good on only the leg that was read."""
    clone, words = cloning(snapshot_of(origin), "clone")
    log = folder / "calls"
    tracing = ["--trace=pwrite64,fdatasync", "--string-limit=0", f"--trace-path={clone.image}"]
    result(*words, under=["strace", "--follow-forks", f"--output={log}", *tracing])
    calls = log.read_text().splitlines()
    first, second = (
        next(n for n, call in enumerate(calls) if f", {BLOCK}, {block * BLOCK})" in call)
        for block in (0, 16)
    )
    assert any("fdatasync" in call for call in calls[second:first])


def spoilt_snapshot(specimen, pick):
    """Freeze the open specimen, overwrite the sector pick(survey), copy it and kill its target."""
    volume = specimen.volume
    anchor = f"file:{specimen.folder}/snapshot.anchor"
    volume.call("freeze", snapshot_anchor=anchor, timeout_ms=600_000)
    specimen.bad.spoil(pick(Survey(volume)), "overwritten")
    snapshot = copied(volume, "snapshot")
    volume.target.kill()
    return snapshot


def test_a_killed_clone_that_moves_blocks_from_a_bad_leaf_can_be_finished(folder, start):
    """The leaf's old entries name physical blocks that others now use, so the open seals early."""
    specimen, leaf = Specimen(folder, start, 4), set(range(LEAF_ENTRIES))
    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        specimen.reuse_pblock(disk, lambda: specimen.write(disk, *range(8), fua=True))
        snapshot = spoilt_snapshot(specimen, lambda survey: survey.pages[0, 0])

    for clone, words in kills(lambda name: cloning(snapshot, name), ["fdatasync"]):
        run(*words)
        specimen.volume = clone
        specimen.assert_holds(but=leaf - set(range(8)))


def test_a_killed_clone_that_repairs_the_checkpoint_record_can_be_finished(folder, tpm):
    """In format 1, a record in a TPM needs a checkpoint record to vouch for the header."""
    origin = unpack("balanced-aes-256-gcm", folder)[0]
    snapshot, data = snapshot_of(origin, anchor=tpm.uri()), origin.contents()
    record = replace(Survey(origin).one("checkpoint record"), path=snapshot.image)
    BadDisk(folder).spoil(record, "overwritten")
    for clone, words in kills(lambda name: cloning(snapshot, name), ["fdatasync"]):
        run(*words)
        assert clone.contents() == data


def test_a_killed_clone_never_takes_the_last_copy_of_the_snapshots_header(folder, origin):
    """A repeat that mistook a bad second copy for the one to spare would lose the snapshot."""
    snapshot, data = snapshot_of(origin), origin.contents()
    header = image.snapshot(snapshot.image)[16]
    spoilt = image.flipped(header, 999)
    image.patch(snapshot.image, {16: spoilt})
    interrupted = 0
    for clone, words in kills(lambda name: cloning(snapshot, name), ["fdatasync"]):
        if clone.anchor.exists() and result("info", "-a", uri(clone))["anchor_state"] == "cloning":
            interrupted += 1
            assert image.snapshot(clone.image)[16] in (header, spoilt)
            result(*words)
            assert clone.contents() == data
    assert interrupted


def test_a_snapshot_with_a_bad_journal_record_is_only_exported(folder, start):
    specimen = Specimen(folder, start, 4)
    with specimen.attached() as volume:
        volume.open()
        disk = volume.connect()
        for block in range(3):
            specimen.write(disk, block, fua=True)
        specimen.volume = snapshot = spoilt_snapshot(specimen, lambda survey: survey.records[1])
    del specimen.expected[1]
    snapshot.refuses(Status.TAMPERED, Code.ROLLBACK, "verify")
    assert "may be stale" in specimen.assert_holds(options=["--accept-rollback"])["warning"]


def test_a_revert_that_was_killed_leaves_one_state_and_can_be_finished(origin, snapshot):
    origin.do("import", "--force", "-", input=b"later")
    outcomes = set()

    def prepare(name):
        shutil.copy(origin.anchor, (volume := copied(snapshot, name)).anchor)
        return volume, volume.words("revert", "--snapshot-anchor", uri(snapshot))

    for volume, words in kills(prepare):
        former = run(*origin.words("verify", anchor=uri(volume))).returncode == Status.OK
        reverted = run(*volume.words("recover")).returncode == Status.OK
        outcomes.add((former, reverted))
        if not reverted:
            result(*words)
        assert volume.contents() == origin.data
    assert outcomes == {(True, False), (False, True)}


def test_a_repeat_finishes_a_rekey_that_was_killed(origin, snapshot, folder):
    clone, keys = clone_of(snapshot, "clone"), set()
    result("keygen", new_key := folder / "next")

    def prepare(name):
        shutil.copy(clone.anchor, (volume := copied(clone, name)).anchor)
        return volume, volume.words("rekey", "--new-key-file", new_key)

    for volume, _ in kills(prepare, ["fdatasync"]):
        if run(*volume.words("info")).returncode == Status.KEY:
            volume.key = new_key
        keys.add(volume.key == new_key)
        assert volume.do("rekey", "--new-key-file", new_key)["ancestors"] == 0
        volume.key = new_key
        assert volume.contents() == origin.data
    assert keys == {False, True}


def test_a_revert_takes_nothing_on_trust(origin, snapshot, folder):
    older = copied(origin, "older")
    origin.do("import", "--force", "-", input=b"later")
    newer, clone = snapshot_of(origin, "newer"), clone_of(snapshot, "clone")
    for status, code, source, anchor in (
        (Status.TAMPERED, Code.ROLLBACK, uri(newer), uri(origin)),
        (Status.ANCHOR, Code.SNAPSHOT, uri(origin), uri(older)),
        (Status.ANCHOR, Code.ANCHOR_TAKEN, uri(snapshot), uri(clone)),
        (Status.ANCHOR, Code.ANCHOR_MISSING, f"file:{folder}/lost", uri(origin)),
        (Status.USAGE, Code.INVALID, uri(snapshot), uri(snapshot)),
    ):
        older.refuses(status, code, "revert", "--snapshot-anchor", source, anchor=anchor)
    words = ["revert", "--snapshot-anchor", uri(snapshot)]
    assert "--new-anchor" in older.refuses(Status.REFUSED, UNCONFIRMED, *words)
    assert "new anchor" in older.do(*words, "--new-anchor")["result"]
    assert older.contents() == origin.data


def test_a_live_anchor_as_the_snapshots_is_named_though_the_base_is_in_use(origin, target, folder):
    origin.attach(target)
    origin.open()
    for words in (["clone", "--new-key-file", origin.key], ["revert"]):
        words += ["--snapshot-anchor", uri(origin)]
        found = origin.do(*words, anchor=f"file:{folder}/new", status=Status.ANCHOR)
        assert found["error"]["code"] == Code.SNAPSHOT


def test_bad_input_changes_nothing(origin, snapshot, folder):
    clone, words = cloning(snapshot, "clone")
    (weak := folder / "weak").write_bytes(bytes(32))
    moved_on = copied(origin, "moved_on")
    moved_on.do("revert", "--new-anchor", "--snapshot-anchor", uri(snapshot))
    for status, code, option, value in (
        (Status.KEY, Code.WRONG_KEY, "-k", clone.key),
        (Status.KEY, Code.KEY_MALFORMED, "--new-key-file", weak),
        (Status.KEY, Code.NO_KEY, "--new-key-file", folder / "absent"),
        (Status.ANCHOR, Code.ANCHOR_TAKEN, "-a", uri(origin)),
        (Status.ANCHOR, Code.ANCHOR_DOWN, "-a", f"file:{folder}/absent/anchor"),
        (Status.ANCHOR, Code.ANCHOR_BEHIND, "-b", moved_on.image),
        (Status.ANCHOR, Code.SNAPSHOT, "--snapshot-anchor", uri(origin)),
        (Status.ANCHOR, Code.ANCHOR_DAMAGED, "--snapshot-anchor", f"file:{weak}"),
        (Status.USAGE, Code.INVALID, "--snapshot-anchor", "memory:"),
    ):
        altered = list(words)
        altered[words.index(option) + 1] = value
        refused(folder, status, code, *altered)
    refused(folder, Status.USAGE, Code.INVALID, *words, "--uuid", origin.do("info")["uuid"])
    assert "--new-key-file" in refused(folder, Status.USAGE, Code.INVALID, *words[:-2])
    origin.refuses(Status.KEY, Code.KEY_MALFORMED, "rekey", "--new-key-file", weak)

    for status, code, anchor in (
        (Status.USAGE, Code.INVALID, uri(origin)),
        (Status.ANCHOR, Code.ANCHOR_TAKEN, f"file:{folder}/./{origin.anchor.name}"),
        (Status.ANCHOR, Code.ANCHOR_TAKEN, f"file:{origin.key}"),
        (Status.ANCHOR, Code.ANCHOR_DOWN, f"file:{folder}/absent/anchor"),
    ):
        origin.refuses(status, code, "snapshot", "--snapshot-anchor", anchor)
    for path in (origin.key, origin.image):
        words = ["delete-snapshot", "--snapshot-anchor", f"file:{path}"]
        refused(folder, Status.ANCHOR, Code.ANCHOR_DAMAGED, *words)
