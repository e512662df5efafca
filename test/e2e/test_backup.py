# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl backup: what it stores, and what it refuses to call a backup."""

import hashlib
import itertools
import os
import random
import resource
import shutil
import signal
import subprocess

import pytest

import image
import specimens
from backups import META, Layer, Vault, needed
from etcd import STEPS, Cluster
from harness import config
from harness.config import BLOCK, MIB
from harness.process import wait_for
from harness.volume import Code
from model import MARKER, Load, Model, content, version_of
from pacctl import (
    DAMAGED,
    PACCTL,
    SIZE,
    UNCONFIRMED,
    Offline,
    Status,
    injecting,
    refused,
    result,
    run,
)
from sectors import Survey
from test_golden import NAMES, unpack
from upkeep import add_key, resize_base


@pytest.fixture
def vault(folder):
    """Of a closed volume that is full, and holds vault.data."""
    vault = Vault(Offline(folder))
    vault.data = vault.volume.make()
    return vault


def serve(folder, target, size_mib, *shape, two_bases=False):
    volume = Offline(folder, (size_mib + size_mib // 8 + 8) * MIB, seal_interval_ms=0)
    volume.params["auto_compact"] = False
    if two_bases:
        volume.add_meta()
        volume.params["meta_bdev_name"] = "meta"
    volume.do("format", f"--size-mib={size_mib}", *shape)
    target.apply(*(config.aio_bdev("meta", path) for path in volume.more[1:]))
    volume.attach(target)
    volume.open()
    return Vault(volume)


def past_header_area(layer):
    return {at: data for at, data in layer.blocks.items() if at % META >= 32}


class History:
    """Random changes of every kind to a running volume, and what it should hold."""

    def __init__(self, vault, seed):
        self.vault, self.volume, self.random = vault, vault.volume, random.Random(seed)
        self.disk = self.volume.connect()
        self.data = bytearray(self.disk.blocks * BLOCK)
        self.versions = itertools.count(1)
        self.backups = []

    def write(self):
        for _ in range(self.random.choice([1, 5, 60])):
            count = self.random.choice([1, 1, 8, 32])
            first = self.random.randrange(len(self.data) // BLOCK - count)
            first %= self.random.choice([300, 1 << 30])
            data = content(first, next(self.versions), count)
            self.disk.write(first, data)
            self.data[first * BLOCK : (first + count) * BLOCK] = data

    def discard(self):
        first, count = self.random.randrange(200), self.random.choice([1, 96, 500])
        self.disk.unmap(first, count)
        self.data[first * BLOCK : (first + count) * BLOCK] = bytes(count * BLOCK)

    def checkpoint(self):
        self.volume.seal()

    def compact(self):
        assert self.volume.scrub(compact=True)["state"] == "finished"

    def reencrypt(self):
        self.volume.call("rekey", key_name=self.volume.key_name, reencrypt=True)
        self.back_up()
        assert self.volume.await_task("reencrypt")["state"] == "finished"

    def grow(self):
        size_mib = len(self.data) // MIB + self.random.choice([1, 22])
        resize_base(self.volume, self.volume.image.stat().st_size + 28 * MIB)
        self.volume.call("grow", size_mib=size_mib)
        self.restart()
        self.data += bytes(size_mib * MIB - len(self.data))

    def restart(self, between=lambda: None, **params):
        self.volume.close()
        self.volume.detach()
        if self.volume.more:
            self.volume.target.call("bdev_aio_delete", name="meta")
        between()
        if self.volume.more:
            self.volume.target.apply(config.aio_bdev("meta", self.volume.more[1]))
        self.volume.attach(self.volume.target)
        self.volume.open(**params)
        self.disk = self.volume.connect()

    def go_back(self):
        backup, data = self.random.choice(self.backups[-3:])
        place = ["-b", self.volume.image, "-a", self.volume.params["anchor"], *self.volume.more]
        self.restart(
            lambda: self.vault.restore(backup, "--accept-rollback", place=place),
            clients_restarted=True,
        )
        self.data = bytearray(data)

    def back_up(self):
        source = self.random.choice([self.vault.running, self.vault.frozen_copy])()
        backup = self.vault.backup("--allow-plaintext", source=source)
        self.backups.append((backup, bytes(self.data)))


@pytest.mark.parametrize(
    ("seed", "shape", "two_bases"),
    [(1, [], False), (2, ["--tree=dmt"], True), (3, ["--arity=16", "--cipher=none"], False)],
)
def test_every_backup_of_a_random_history_restores_exactly(folder, target, seed, shape, two_bases):
    seed += int(os.environ.get("PAC_SEED", "0"))
    history = History(serve(folder, target, 4, *shape, two_bases=two_bases), seed)
    events = [history.discard, history.checkpoint, history.restart, history.grow, history.go_back]
    events = [*events, *events, history.compact, history.reencrypt]
    history.random.shuffle(events)
    history.back_up()
    for event in events:
        history.write()
        event()
        if history.random.random() < 0.7:
            history.write()
        history.back_up()
    for backup, data in history.backups:
        assert history.vault.restored(backup) == data
        if backup["kind"] == "full" and backup is not history.backups[0][0]:
            assert "before a growth" in backup["full_because"]


@pytest.mark.parametrize("two_bases", [False, True])
def test_a_layer_has_exactly_the_blocks_that_the_one_before_lacks(folder, target, two_bases):
    vault = serve(folder, target, 64, "--arity=16", two_bases=two_bases)
    history, before = History(vault, 4), {}
    history.disk.write(0, content(0, 1, 2000))
    for seals in (1, 0, 0, 1, 2, 0):
        for _ in range(seals):
            history.write()
            history.checkpoint()
        history.write()
        history.discard()
        layer = Layer(vault.backup(source=vault.frozen_copy())["file"])
        survey = Survey(vault.volume)
        now, records = needed(survey), {sector.read() for sector in survey.records}
        assert records and past_header_area(layer) == {
            at: data for at, data in now.items() if before.get(at) != data or data in records
        }
        assert MARKER not in layer.bytes
        before = now


def test_what_is_read_follows_the_change_across_a_restart(folder, start):
    vault = serve(folder, start(), 64)
    volume = vault.volume
    volume.connect().write(0, content(0, 1, 12000))
    full = vault.backup(source=vault.running())
    assert (full["kind"], full["data_bytes"]) == ("full", 12000 * BLOCK)
    volume.connect().write(5000, content(5000, 2, 10), fua=True)
    volume.target.kill()
    volume.attach(start())
    volume.open(clients_restarted=True)

    def bytes_read():
        (counts,) = volume.target.call("bdev_get_iostat", name=volume.base)["bdevs"]
        return counts["bytes_read"]

    before, trace = bytes_read(), folder / "trace"
    under = ["strace", f"--output={trace}", "--trace=pread64", f"--trace-path={full['file']}"]
    found = vault.backup(source=vault.running(), under=under)
    assert (found["kind"], found["layers"], found["data_bytes"]) == ("incremental", 2, 10 * BLOCK)
    assert os.path.getsize(found["file"]) < 25 * BLOCK
    assert bytes_read() - before < 150 * BLOCK
    sizes = [int(line.split()[-1]) for line in trace.read_text().splitlines() if "pread" in line]
    assert 0 < sum(sizes) < 30 * BLOCK
    assert vault.restored(found)[4999 * BLOCK :].startswith(content(4999, 1) + content(5000, 2, 10))


def test_a_backup_under_load_has_every_write_that_came_before_it(folder, target):
    vault = serve(folder, target, 8)
    disk = vault.volume.connect()
    model = Model(disk.blocks)
    load, taken = Load(model, disk, seed=1, read=0, zero=0), []
    for _ in range(3):
        load.start(300)
        backup, floors = {"anchor": vault.new_anchor()}, list(model.floor)
        words = vault.backup_words(backup["anchor"], source=vault.running())
        with subprocess.Popen([PACCTL, *words], stdout=subprocess.DEVNULL) as process:
            load.start_until(lambda: process.poll() is not None, "the end of the backup")
        assert process.returncode == Status.OK
        taken.append((backup, floors))
    load.run(0)
    model.verify(disk)
    for backup, floors in taken:
        found = model.check(0, vault.restored(backup), floors)
        assert any(write.version for write in found)


def test_a_page_that_a_repair_has_moved_is_stored_again(folder, target):
    """Two repairs leave the root as it was, in its old slot, and one branch in its other slot."""
    vault = serve(folder, target, 16, "--arity=16")
    history = History(vault, 0)
    for block in (0, 2000):
        history.disk.write(block, content(block, 1))
    history.checkpoint()
    vault.backup(source=vault.running())

    def repair():
        for index in (0, 1):
            vault.volume.spoil(Survey(vault.volume).pages[1, index].number)
            assert vault.volume.do("recover")["repaired_metadata"] == 1

    history.restart(repair)
    found = vault.backup(source=vault.running())
    assert (found["kind"], found["data_bytes"]) == ("incremental", 0)
    assert version_of(2000, vault.restored(found)[2000 * BLOCK :][:BLOCK]) == 1


def test_an_abandoned_journal_haunts_neither_the_base_nor_the_next_backup(folder, target):
    """The later backup has the same tree, and records that know of far later seals."""
    vault = serve(folder, target, 4)
    history, volume = History(vault, 0), vault.volume
    history.disk.write(0, (data := content(0, 1, 50)))
    first = vault.backup(source=vault.running())
    for block in range(40):
        history.disk.write(block, content(block, 2), fua=True)
    vault.backup(source=vault.frozen_copy())

    def go_back():
        volume.anchor.unlink()
        vault.restore(first, "--force", place=["-b", volume.image, "-a", volume.params["anchor"]])

    history.restart(go_back)
    found = vault.backup(source=vault.running())
    assert (found["layers"], found["data_bytes"]) == (3, 40 * BLOCK)
    assert vault.restored(found).startswith(data)


@pytest.mark.parametrize("name", NAMES)
def test_a_volume_of_format_1_comes_back_before_and_after_its_upgrade(folder, name):
    volume, expected = unpack(name, folder)
    vault = Vault(volume)
    if expected["unclean"]:
        volume.do("recover")
    first = vault.backup("--allow-plaintext")
    volume.do("upgrade")
    second = vault.backup("--allow-plaintext")
    assert (second["kind"], second["data_bytes"]) == ("incremental", 0)
    for backup in (first, second):
        assert hashlib.sha256(vault.restored(backup)).hexdigest() == expected["sha256"]


@pytest.mark.parametrize("recipe", ["dmt-two-bases-killed", "format-1-two-bases-killed"])
def test_a_killed_volume_comes_back_with_its_sealed_records(folder, start, recipe):
    specimen = specimens.make(recipe, folder, start)
    vault = Vault(specimen.volume)
    backup = vault.backup()
    assert past_header_area(Layer(backup["file"])) == needed(specimen.survey)
    assert vault.restored(backup) == specimen.volume.contents()


def test_a_closed_volume_is_not_written_and_an_unsealed_write_is_not_left_out(vault, target):
    volume = vault.volume
    before = image.snapshot(volume.image), volume.anchor.read_bytes()
    vault.backup()
    assert (image.snapshot(volume.image), volume.anchor.read_bytes()) == before
    volume.attach(target)
    volume.open(seal_interval_ms=0)
    vault.backup(status=Status.IN_USE)
    volume.connect().write(0, content(0, 2))
    target.kill()
    assert "pacctl recover" in vault.backup(status=Status.FAILED)["error"]["message"]
    volume.do("recover")
    assert vault.restored(vault.backup()) == content(0, 2) + vault.data[BLOCK:]


@pytest.mark.parametrize("kind", ["data", "leaf", "root", "allocation bitmap", "checkpoint record"])
def test_a_damaged_base_gives_no_backup(vault, kind):
    vault.backup()
    vault.volume.fill(2)
    vault.volume.spoil(Survey(vault.volume).one(kind).number)
    files, anchors = vault.files(), list(vault.anchors.iterdir())
    for flags in ([], ["--full"]):
        error = vault.backup(*flags, status=Status.DAMAGED)["error"]
        assert error["code"] == DAMAGED and "no backup was made" in error["message"]
        assert (vault.files(), list(vault.anchors.iterdir())) == (files, anchors)


def test_lost_blocks_stay_lost_and_are_reported(vault):
    vault.volume.spoil(Survey(vault.volume).pages[0, 1].number)
    vault.volume.do("recover", "--mark-lost", status=Status.DAMAGED)
    found = vault.backup()
    assert (found["lost_blocks"], found["data_bytes"]) == (96, SIZE - 96 * BLOCK)
    assert vault.restore(found)["lost_blocks"] == 96
    bad = result("verify", *vault.place(), "-k", vault.key, status=Status.DAMAGED)["bad_ranges"]
    assert bad == [{"block": 96, "count": 96}]


def test_a_backup_that_cannot_be_built_on_is_followed_by_a_full_one(vault, folder, target):
    def assert_full(cause):
        found = vault.backup()
        assert (found["kind"], found["layers"]) == ("full", 1) and cause in found["full_because"]
        assert vault.restored(found) == vault.data
        return found

    first = assert_full("no backup")
    vault.data = vault.volume.fill(2)
    assert vault.backup()["kind"] == "incremental"
    os.unlink(first["file"])
    os.truncate(assert_full("is missing")["file"], 5 * BLOCK)
    layer = Layer(assert_full("cut short")["file"])
    layer.flip(layer.offsets[Survey(vault.volume).one("leaf").number])
    vault.data = vault.volume.fill(3)
    old = assert_full("a page of the tree")

    vault.volume.attach(target)
    vault.volume.open()
    add_key(vault.volume, "new")
    vault.volume.call("rekey", key_name="new", reencrypt=False)
    vault.volume.close()
    vault.volume.detach()
    vault.key = folder / "new.key"
    assert_full("the key does not open")
    assert "had when" in vault.verify(old, status=Status.KEY)["error"]["message"]

    vault.volume = Offline(folder, name="other")
    vault.data, vault.key = vault.volume.make(), vault.volume.key
    assert_full("other volumes")


def test_a_return_to_before_a_growth_is_followed_by_a_full_backup(folder, target):
    vault = serve(folder, target, 4)
    small = vault.frozen_copy()
    vault.volume.call("grow", size_mib=6)
    vault.backup(source=vault.running())
    assert "before a growth" in vault.backup(source=small)["full_because"]


def test_a_chain_ends_at_its_limit_and_needs_few_descriptors(vault):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    backups = [vault.backup(preexec_fn=few_descriptors) for _ in range(101)]
    assert [backup["layers"] for backup in backups] == [*range(1, 101), 1]
    assert "as long as" in backups[-1]["full_because"]
    os.unlink(backups[-1]["file"])
    files = vault.verify(backups[99], preexec_fn=few_descriptors)["files"]
    assert files == [str(path) for path in vault.files()] and len(files) == 100


def test_a_killed_backup_is_repeated_and_leaves_nothing_behind(vault):
    vault.backup()
    kills = 0
    for call in ("write", "fsync", "fdatasync", "rename,renameat,renameat2", "unlink,unlinkat"):
        for when in itertools.count(1):
            data = vault.volume.fill(kills + 2)
            backup = {"anchor": vault.new_anchor()}
            words = vault.backup_words(backup["anchor"])
            status = run(*words, under=injecting(call, "signal=KILL", when)).returncode
            if status == Status.OK:
                break
            assert status == -signal.SIGKILL
            kills += 1
            if os.path.exists(backup["anchor"].removeprefix("file:")):
                vault.verify(backup)
            assert vault.restored(vault.backup(anchor=backup["anchor"])) == data
            assert {path.suffix for path in vault.files()} == {".layer"}
    assert kills >= 8


def test_a_kill_in_the_middle_of_a_live_backup_holds_up_no_write(folder, target):
    vault = serve(folder, target, 8)
    disk, anchor = vault.volume.connect(), vault.new_anchor()
    disk.write(0, content(0, 1, disk.blocks))
    words = vault.backup_words(anchor, source=vault.running())
    under = injecting("write", "signal=KILL", 4)
    assert run(*words, under=under).returncode == -signal.SIGKILL
    assert [path.suffix for path in vault.files()] == [".partial"]
    disk.write(0, (data := content(0, 2, disk.blocks)), fua=True)
    assert vault.restored(vault.backup(anchor=anchor, source=vault.running())) == data
    assert len(vault.files()) == 1


def test_a_backup_that_another_overtakes_says_so_and_raises_no_alarm(vault):
    vault.path.mkdir()
    source = ["-b", vault.volume.image, "-a", f"file:{vault.site}/snapshot"]
    vault.volume.do("snapshot", "--snapshot-anchor", source[-1])
    words = vault.backup_words(vault.new_anchor(), source=source)
    argv = [*injecting("fsync", "signal=STOP", 1), PACCTL, *words]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, start_new_session=True) as first:

        def has_ended():
            os.killpg(first.pid, signal.SIGCONT)
            return first.poll() is not None

        try:
            wait_for(vault.files, "the first backup's file")
            second = vault.backup(source=source)
        finally:
            wait_for(has_ended, "the first backup's end")
        assert first.returncode == Status.IN_USE and b"only one backup" in first.stderr.read()
    assert vault.restored(second) == vault.data and len(list(vault.anchors.iterdir())) == 1


@pytest.mark.parametrize(("call", "fault"), [("write", "ENOSPC"), ("fsync", "EIO")])
def test_a_folder_that_fails_gives_no_backup(vault, call, fault):
    """The source is a snapshot, whose anchor is never synced."""
    vault.path.mkdir()
    source = ["-b", vault.volume.image, "-a", f"file:{vault.site}/snapshot"]
    vault.volume.do("snapshot", "--snapshot-anchor", source[-1])
    under = injecting(call, f"error={fault}", 1)
    error = vault.backup(source=source, under=under, status=Status.FAILED)["error"]
    assert "cannot write" in error["message"]
    assert vault.files() == list(vault.anchors.iterdir()) == []


def test_bad_input_is_refused_before_anything_is_written(vault, folder):
    def refusal(status, code, anchor, *rest, source=None):
        files = vault.files()
        message = refused(folder, status, code, *vault.backup_words(anchor, *rest, source=source))
        assert vault.files() == files
        return message

    taken, usage = (Status.ANCHOR, Code.ANCHOR_TAKEN), (Status.USAGE, Code.INVALID)
    first, new = vault.backup(), vault.new_anchor()
    vault.volume.fill(2)
    assert "is complete" in refusal(*taken, first["anchor"])
    os.truncate(first["file"], BLOCK)
    assert f"missing from '{vault.path}', or incomplete" in refusal(*taken, first["anchor"])
    assert "own anchor" in refusal(*taken, vault.volume.params["anchor"])
    refusal(Status.ANCHOR, Code.ANCHOR_DOWN, f"file:{folder}/absent/anchor")
    refusal(*usage, "memory:")
    assert "leave out --base" in refusal(*usage, new, "Pac0")
    assert "NAME" in refusal(*usage, new, source=["--full"])
    refusal(Status.USAGE, Code.NO_DEVICE, new, source=["Pac0", "-s", folder / "absent"])
    vault.path = folder / "absent" / "vault"
    refusal(Status.USAGE, Code.NO_DEVICE, new)
    vault.key = config.write_key(folder / "other.key", os.urandom(32))
    refusal(Status.KEY, Code.WRONG_KEY, new)


def test_a_volume_with_no_cipher_is_backed_up_only_on_the_operators_word(folder, target):
    vault = serve(folder, target, 4, "--cipher=none")
    vault.volume.connect().write(0, content(0, 1))
    for source in (vault.running(), vault.frozen_copy()):
        error = vault.backup(source=source, status=Status.REFUSED)["error"]
        assert error["code"] == UNCONFIRMED and "--allow-plaintext" in error["message"]
    assert not vault.path.exists() and "a view has begun" not in target.log()
    assert MARKER in Layer(vault.backup("--allow-plaintext", source=vault.running())["file"]).bytes


def test_an_offline_volume_is_told_the_way_that_works(folder, target):
    vault = serve(folder, target, 4)
    vault.volume.call("offline")
    error = vault.backup(source=vault.running(), status=Status.USAGE)["error"]
    assert "--base and --anchor" in error["message"]
    vault.verify(vault.backup())
    error = vault.backup(source=["absent", "-s", target.socket], status=Status.FAILED)["error"]
    assert "'absent'" in error["message"] and "open_view" not in error["message"]


def test_a_lost_view_is_not_blamed_on_the_base(folder, target):
    vault = serve(folder, target, 4)
    words = vault.backup_words(vault.new_anchor(), source=vault.running())
    done = run(*words, under=injecting("recvfrom", "retval=0", 8))
    (line,) = done.stderr.splitlines()
    assert done.returncode == Status.FAILED and b"dropped the view" in line


def test_a_running_volume_asks_for_a_present_key(folder, target):
    vault = serve(folder, target, 4)
    vault.key = config.write_key(folder / "other.key", os.urandom(32))
    error = vault.backup(source=vault.running(), status=Status.KEY)["error"]
    assert error["code"] == Code.WRONG_KEY and "present keys" in error["message"]


def test_a_folder_with_a_trailing_slash_gives_plain_paths(vault):
    folder, vault.path = vault.path, f"{vault.path}/"
    backup = vault.backup()
    assert [backup["file"]] == vault.verify(backup)["files"] == list(map(str, folder.iterdir()))


def test_a_read_only_volume_is_told_the_way_that_works(vault, target):
    volume, snapshot = vault.volume, vault.new_anchor()
    volume.do("snapshot", "--snapshot-anchor", snapshot)
    volume.attach(target)
    for anchor in (volume.params["anchor"], snapshot):
        volume.open(read_only=True, anchor=anchor)
        error = vault.backup(source=vault.running(), status=Status.FAILED)["error"]
        assert "--base and --anchor" in error["message"]
        volume.close()
    volume.open(read_only=True, anchor=snapshot)
    assert vault.restored(vault.backup(source=["-b", volume.image, "-a", snapshot])) == vault.data


def test_no_anchor_or_key_is_taken_from_the_folder(vault, folder):
    backup, key = vault.backup(), vault.key
    (inner := vault.path / "inner").mkdir()
    (link := folder / "link").symlink_to(inner)

    def assert_refused(words):
        assert "not trusted" in refused(folder, Status.USAGE, Code.INVALID, *words)

    for place in (vault.path, inner, link):
        copy = {"anchor": f"file:{shutil.copy(backup['anchor'].removeprefix('file:'), place)}"}
        assert_refused(vault.backup_words(f"file:{place}/new"))
        assert_refused(["verify-backup", *vault.reading(copy)])
        assert_refused(vault.restore_words(copy))
        assert_refused(
            vault.restore_words(backup, "-b", vault.base, place=["-a", f"file:{place}/a"])
        )
        vault.key = shutil.copy(key, place)
        assert_refused(vault.backup_words(vault.new_anchor()))
        vault.key = key


def test_a_tpm_and_etcd_prove_backups_and_take_restored_volumes(vault, folder, tpm):
    with Cluster(folder, size=1, tls=False) as cluster:
        pairs = [(tpm.uri(), cluster.uri("live")), (cluster.uri("backup"), tpm.uri("0x1500031"))]
        for version, (snapshot, live) in enumerate(pairs, 2):
            data = vault.volume.fill(version)
            backup = vault.backup(anchor=snapshot)
            vault.clear_site()
            vault.anchor = live
            vault.restore(backup)
            assert vault.export().stdout == data
            vault.volume.fill(9)
            vault.backup(anchor=snapshot, status=Status.ANCHOR)


def test_an_anchor_that_cannot_be_written_fails_last_and_a_repeat_finishes(vault, folder):
    with Cluster(folder, size=1, flags=["--bcrypt-cost=4"]) as cluster:
        cluster.add_users("node")
        cluster.as_root(STEPS["etcd-share-snapshot"], NODE="node", ETCD_KEY="readable")
        anchor = cluster.uri_as("node", "readable")
        assert "readwrite" in vault.backup(anchor=anchor, status=Status.ANCHOR)["error"]["message"]
        backup = vault.backup()
        assert backup["data_bytes"] == 0
        vault.restore(backup, place=["-b", vault.base, "-a", anchor], status=Status.ANCHOR)
    assert vault.restore(backup)["already_restored"] and vault.export().stdout == vault.data
