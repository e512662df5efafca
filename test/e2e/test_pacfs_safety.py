# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacfs on a real mount, with kills, a hostile or full store, and each kind of anchor."""

import errno
import fcntl
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from etcd import Link, paused
from harness.config import MIB
from harness.process import wait_for
from pacctl import Status, injecting
from stores import Store, run
from takeover import BOOT_ID
from test_pacfs import fails

CLUSTER_OPTIONS = {"size": 1, "tls": False}


def write(path, data):
    with open(path, "wb", buffering=0) as file:
        assert file.write(data) == len(data)
        os.fsync(file.fileno())


def version(number):
    return b"%8d" % number * (1000 + number * 7919 % 50_000)


def replace_for_ever(path, synced):
    """A sync of any file covers the renames before it."""
    with suppress(OSError):
        for number in range(synced[path.name] + 1, 10**9):
            path.with_suffix(".new").write_bytes(version(number))
            os.rename(path.with_suffix(".new"), path)
            if number % 3 == 0:
                write(path.with_suffix(".sync"), b"")
                synced[path.name] = number


def test_kills_under_load_keep_what_was_synced_and_tear_no_rename(store):
    synced, rng = dict.fromkeys("abc", 0), random.Random(1)
    for _ in range(6):
        with store.mount("--seal-interval-ms=2", "--cache-mib=1") as mount:
            for name, number in synced.items():
                if number > 0:
                    data = (store.path / name).read_bytes()
                    assert int(data[:8]) >= number and data == version(int(data[:8]))
            goal = min(synced.values()) + rng.randrange(3, 30)
            writers = [
                threading.Thread(target=replace_for_ever, args=(store.path / name, synced))
                for name in synced
            ]
            for writer in writers:
                writer.start()
            try:
                wait_for(lambda goal=goal: min(synced.values()) >= goal, "some syncs")
            finally:
                mount.kill()
                for writer in writers:
                    writer.join()
    store.do("verify")


def test_the_same_command_mounts_it_after_a_kill(store):
    with store.mount("--seal-interval-ms=0") as mount:
        write(store.path / "synced", b"kept")
        (store.path / "unsynced").write_bytes(os.urandom(MIB))
        mount.kill()
        with fails(errno.ENOTCONN):
            (store.path / "beneath").touch()
        os.symlink("mnt", link := store.path.with_name("link"))
        store.but(path=link).do("mount")
        assert {path.name: path.read_bytes() for path in store.path.iterdir()} == {
            "synced": b"kept"
        }
        assert len(store.objects()) == 1
        run("fusermount3", "-u", store.path)
    store.wait_until_closed()
    assert list(store.path.iterdir()) == []


def test_an_old_block_costs_only_its_file(store):
    """The replay that encryption alone accepts."""
    names = ["large\n\\one", "other", "small"]
    with store.mount():
        write(store.path / names[0], b"1" * MIB)
        (target,) = store.objects()
        old = target.read_bytes()
        write(store.path / "other", b"o" * MIB)
        write(store.path / "small", b"s")
        for _ in range(2):
            with open(store.path / names[0], "r+b", buffering=0) as file:
                file.write(b"2" * 4096)
                os.fsync(file.fileno())
    with open(target, "r+b") as file:
        assert file.read(4096) != old[:4096]
        os.pwrite(file.fileno(), old[:4096], 0)

    assert store.damaged() == ["/large\\0012\\0134one"]
    with store.mount() as mount:
        assert sorted(os.listdir(store.path)) == names
        with open(store.path / names[0], "rb", buffering=0) as file:
            with fails(errno.EIO):
                file.read(1)
            assert os.pread(file.fileno(), MIB, 4096) == b"1" * (MIB - 4096)
        assert (store.path / "other").read_bytes() + (store.path / "small").read_bytes() == (
            b"o" * MIB + b"s"
        )
        assert "integrity violation" in mount.log() and store.status()["violations"] > 0
        write(store.path / names[0], b"replaced")
    store.do("verify")


def test_one_copy_of_the_metadata_is_enough_and_is_repaired(store):
    with store.mount():
        write(store.path / "file", b"1" * MIB)
    for copy in "ab":
        for path in store.store.glob(f"*.{copy}"):
            path.unlink()
        assert store.damaged() == []
        store.do("verify", "--repair")
        store.do("verify")
    with store.mount():
        assert (store.path / "file").read_bytes() == b"1" * MIB


def test_an_old_store_is_refused_until_it_is_adopted(store, folder):
    with store.mount():
        write(store.path / "file", b"old")
    shutil.copytree(store.store, folder / "old")
    with store.mount():
        write(store.path / "file", b"new")
    store.store = folder / "old"
    store.refuses(Status.TAMPERED, "rolled back", "mount")
    store.refuses(Status.ANCHOR, "already belongs", "adopt", "--accept-rollback")
    store.anchor.unlink()
    store.do("adopt", "--accept-rollback")
    with store.mount():
        assert (store.path / "file").read_bytes() == b"old"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_link_in_the_store_is_written_through(store, folder, link):
    (victim := folder / "victim").write_bytes(b"untouched")
    with store.mount():
        write(store.path / "first", b"1")
    for name in ("00000001.data", "00000002.data", "00000001.b", "header.b", "stamp"):
        (store.store / name).unlink(missing_ok=True)
        link(victim, store.store / name)
    store.refuses(Status.FAILED, "cannot open stamp", "mount")
    (store.store / "stamp").unlink()
    if link == os.link:
        with store.mount() as mount, fails(errno.EROFS):
            write(store.path / "second", b"2")
        assert "another hard link" in mount.log()
        (store.store / "00000001.b").unlink()
    with store.mount():
        write(store.path / "second", b"2")
    assert victim.read_bytes() == b"untouched"
    assert store.damaged() == ["/first"]


def test_a_second_mount_is_refused(store, folder):
    with store.mount():
        shutil.copytree(store.store, folder / "copy")
        shutil.copy(store.anchor, folder / "copy.anchor")
        for changes in ({"uri": f"file:{folder}/copy.anchor"}, {"store": folder / "copy"}):
            store.but(path=folder / "second", **changes).refuses(Status.IN_USE, "", "mount")
        store.do("verify", status=Status.IN_USE)
        stranger = store.but(store=folder / "copy", uri=f"file:{folder}/copy.anchor")
        assert b"mounted on it" in stranger.do("mount", status=Status.IN_USE).stderr
        write(store.path / "file", b"still served")
    # As a kill during a close leaves it.
    with open(store.store / "stamp", "r+b") as stamp:
        os.pwrite(stamp.fileno(), b"\1", 544)
    with store.mount("--read-only"):
        store.but(path=folder / "second").refuses(Status.IN_USE, "in use", "mount")


@pytest.fixture
def small(folder):
    store = Store(folder)
    store.store.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=12m", "small", store.store)
    store.init()
    yield store
    run("umount", "-l", store.store)


@pytest.mark.parametrize("size", [0, 3000, 300_000])
def test_a_full_store_loses_nothing_and_can_be_emptied(small, size):
    def fill():
        for count in range(10**9):
            try:
                with open(small.path / f"{count:0250}", "wb") as file:
                    file.write(bytes([count % 251]) * size)
            except OSError as error:
                assert error.errno == errno.ENOSPC
                return count

    with small.mount("--seal-interval-ms=0") as mount:
        count = fill()
        run("sync", small.path)
        mount.kill()
    with suppress(OSError), open(small.store / "somebody else's", "wb", buffering=0) as file:
        while file.write(bytes(MIB)):
            pass
    with small.mount():
        for number in range(count):
            assert (small.path / f"{number:0250}").read_bytes() == bytes([number % 251]) * size
        for path in small.path.iterdir():
            path.unlink()
        (small.store / "somebody else's").unlink()
        assert fill() > count * 0.8 > 10
    small.do("verify")


def seals_and_refuses_a_rollback(store, folder, *options):
    store.init()
    shutil.copytree(store.store, folder / "old")
    with store.mount("--seal-interval-ms=0", *options) as mount:
        write(store.path / "file", b"synced")
        store.do("verify", status=Status.IN_USE)
        mount.kill()
    with store.mount():
        assert (store.path / "file").read_bytes() == b"synced"
    store.store = folder / "old"
    store.refuses(Status.TAMPERED, "rolled back", "mount")


def test_a_tpm_anchor(folder, tpm):
    seals_and_refuses_a_rollback(Store(folder, tpm.uri()), folder)


def test_a_record_that_another_has_put_into_the_tpm_is_refused(folder, tpm):
    store = Store(folder, tpm.uri())
    store.init()
    record = tpm.record()
    tpm.forge(record)
    store.refuses(Status.ANCHOR, "", "mount")


def test_an_etcd_anchor(folder, cluster):
    seals_and_refuses_a_rollback(Store(folder, cluster.uri("fs")), folder, "--lease-ms=1000")


def somewhere(folder, *, renamed=False, rebooted=False):
    """A command to run under: on a machine with a lasting id, perhaps with a new name or boot."""
    (folder / "boot").write_text("another boot\n")
    (folder / "class/dmi/id").mkdir(parents=True, exist_ok=True)
    (folder / "class/dmi/id/product_uuid").write_text("lasting\n")
    steps = ['mount --bind "$0/class" /sys/class']
    steps += ["hostname elsewhere"] * renamed + [f'mount --bind "$0/boot" {BOOT_ID}'] * rebooted
    return ["unshare", "--uts", "--mount", "sh", "-c", " && ".join([*steps, 'exec "$@"']), folder]


def test_another_machine_takes_over_only_from_one_that_is_fenced(folder, cluster):
    store = Store(folder, cluster.uri("takeover"))
    store.init()
    with store.mount("--lease-ms=1000") as mount:
        write(store.path / "file", b"synced")
        mount.kill()
    elsewhere = somewhere(folder, renamed=True, rebooted=True)
    before = {path: path.read_bytes() for path in store.store.iterdir()}
    for words in (
        [*store.words("mount"), store.path],
        store.words("verify", "--repair"),
        store.but(uri=f"file:{store.anchor}").words("adopt", "--accept-rollback"),
    ):
        assert b"--store-fenced" in run(*elsewhere, *words, status=Status.IN_USE).stderr
    run(*elsewhere, *store.words("verify"))
    assert {path: path.read_bytes() for path in store.store.iterdir()} == before

    run(*elsewhere, *store.words("verify", "--repair", "--store-fenced"))
    # That machine has let go, so this one needs no statement.
    with store.mount():
        assert (store.path / "file").read_bytes() == b"synced"


def test_a_refused_takeover_leaves_a_paused_owner_its_mount(folder, cluster):
    """The copy stands for a store whose locks do not reach across machines."""
    store = Store(folder, cluster.uri("paused"))
    store.init()
    words = store.but(store=shutil.copytree(store.store, folder / "copy")).words
    with store.mount("--lease-ms=5000") as mount:
        with paused(mount):
            elsewhere = somewhere(folder, renamed=True, rebooted=True)
            run(*elsewhere, *words("verify", "--repair"), status=Status.IN_USE)
        write(store.path / "file", b"synced")


@pytest.mark.parametrize(
    ("anchor", "renamed", "rebooted"),
    [("etcd", True, False), ("etcd", False, True), ("file", True, True)],
)
def test_the_same_machine_recovers_by_itself(folder, cluster, anchor, renamed, rebooted):
    store = Store(folder, cluster.uri(f"same-{renamed}") if anchor == "etcd" else None)
    store.init()
    store.path.mkdir()
    killed = '"$@" "$0" & until mountpoint -q "$0"; do kill -0 $! || exit; done; kill -9 $!'
    mount = store.words("mount", "-f", "--lease-ms=1000")
    run(*somewhere(folder), "sh", "-c", killed, store.path, *mount)
    run(*somewhere(folder, renamed=renamed, rebooted=rebooted), *store.words("verify", "--repair"))


def test_no_sync_succeeds_while_the_anchor_is_away(folder, cluster):
    with Link(cluster) as link:
        store = Store(folder, link.uri("away"))
        store.init()
        with store.mount("--anchor-timeout-ms=1500", "--lease-ms=600000") as mount:
            orphan = os.open(store.path / "orphan", os.O_CREAT)
            os.unlink(store.path / "orphan")
            link.cut()
            with fails(errno.EIO):
                write(store.path / "file", b"late")
            with fails(errno.EIO):
                (store.path / "other").touch()
            assert os.listdir(store.path) == ["file"]
            os.close(orphan)
            link.restore()
            wait_for(lambda: not store.status()["unsealed"], "the seal to be repeated")
            wait_for(lambda: store.status()["files"] == 2, "the orphan to be freed")
            assert "changes fail until the anchor answers" in mount.log()
        with store.mount():
            assert (store.path / "file").read_bytes() == b"late"


@pytest.mark.parametrize("engine", ["psync", "libaio"])
def test_a_synchronous_direct_write_is_sealed(store, engine):
    fio = ["fio", "--name=file", "--filename=file", "--size=64k", "--rw=write", "--overwrite=1"]
    with store.mount("--seal-interval-ms=0") as mount:
        write(store.path / "file", bytes(65536))
        options = ["--direct=1", "--sync=dsync", "--buffer_pattern=0x61", f"--ioengine={engine}"]
        run(*fio, *options, cwd=store.path)
        mount.kill()
    with store.mount():
        assert (store.path / "file").read_bytes() == b"a" * 65536


@pytest.mark.parametrize("call", ["newfstatat", "pread64"])
def test_a_store_that_fails_during_a_mount_is_left_whole_and_not_accused(store, call):
    with store.mount():
        write(store.path / "file", b"kept")
    names = [f"00000001.{copy}" for copy in "ab"]
    paths = [*names, *(store.store / name for name in names)]
    failing = injecting(call, "error=EIO", "1+", paths)
    run(*failing, *store.words("verify", "--repair"), status=Status.FAILED)
    with store.mount():
        assert (store.path / "file").read_bytes() == b"kept"
    store.do("verify")


def test_a_file_servers_lease_only_delays_a_read(store):
    with store.mount():
        write(store.path / "file", b"kept")
    with store.mount(), open(store.objects()[0]) as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        with ThreadPoolExecutor() as pool:
            reading = pool.submit((store.path / "file").read_bytes)
            wait_for(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "the break")
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            assert reading.result() == b"kept"


def test_syncs_work_again_once_a_second_link_is_gone(store, folder):
    with store.mount("--seal-interval-ms=0"):
        run("cp", "-al", store.store, folder / "linked")
        run("sync", store.path)
        with suppress(OSError):
            write(store.path / "file", b"first")
        with fails(errno.EIO):
            write(store.path / "file", b"kept")
        shutil.rmtree(folder / "linked")
        run("sync", store.path)
    with store.mount():
        assert (store.path / "file").read_bytes() == b"kept"


def test_gaps_between_small_files_go_back_to_a_full_store(small):
    with small.mount():
        with fails(errno.ENOSPC):
            for number in range(10**6):
                (small.path / str(number)).write_bytes(bytes(16384))
        for doomed in range(0, number, 5):
            (small.path / str(doomed)).unlink()
    with small.mount():
        write(small.path / "large", bytes(MIB))
