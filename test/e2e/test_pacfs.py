# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacfs on a real mount: the calls that programs make, its commands, and its page of the manual."""

import ctypes
import errno
import fcntl
import mmap
import os
import re
import shutil
import signal
import stat
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.config import MIB
from harness.pacfs import PACFS, Mount
from harness.paths import SCRIPTS
from harness.process import wait_for
from pacctl import Offline, Status
from stores import Store, describe, plant, run
from test_key_memory import needs_root
from test_runbook import DOCS, STEP

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@contextmanager
def fails(number):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == number


@pytest.mark.parametrize("tree", ["dmt", "balanced"])
def test_every_kind_of_file_comes_back(folder, tree):
    store, plain = Store(folder), folder / "plain"
    store.init("--tree", tree)
    plant(plain)
    with store.mount():
        run("cp", "-a", plain, store.path)
        assert store.status()["tree"] == tree
    with store.mount("--read-only"):
        assert describe(store.path / "plain") == describe(plain)
        assert (store.path / "plain/sparse").stat().st_blocks == 3 * 8
        with fails(errno.EROFS):
            (store.path / "new").touch()
    stored = b"".join(path.read_bytes() for path in store.store.iterdir())
    assert [
        word for word in (b"small", b"hard link", b"user.long", b"outside") if word in stored
    ] == []


def test_limits_give_the_usual_errors(mounted):
    (mounted / "file").touch()
    with fails(errno.ENAMETOOLONG):
        (mounted / ("x" * 256)).touch()
    with fails(errno.EFBIG):
        os.truncate(mounted / "file", 2**50 + 1)
    with fails(errno.ENOSPC), open(mounted / "file", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 2**49)
    with fails(errno.EOPNOTSUPP):
        os.getxattr(mounted / "file", "system.posix_acl_access")
    os.symlink("x" * 4095, mounted / "link")
    assert len(os.readlink(mounted / "link")) == 4095
    assert os.statvfs(mounted).f_namemax == 255


def test_a_file_without_a_name_lasts_while_it_is_open(store):
    data = os.urandom(2 * MIB)
    with store.mount():
        with open(store.path / "file", "w+b", buffering=0) as file:
            os.unlink(store.path / "file")
            file.write(data)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert os.pread(file.fileno(), len(data), 0) == data
            assert os.fstat(file.fileno()).st_nlink == 0
        wait_for(lambda: store.status()["files"] == 1, "the file to be freed")
    assert store.objects() == []


def test_mapped_writes_are_stored_and_are_no_holes(store):
    with store.mount(), open(store.path / "file", "w+b") as file:
        file.truncate(MIB + 100)
        with mmap.mmap(file.fileno(), 0) as memory:
            memory[5000:5003], memory[-3:] = b"one", b"two"
            run("cp", "--sparse=always", store.path / "file", store.path / "copy")
    with store.mount():
        for name in ("file", "copy"):
            data = (store.path / name).read_bytes()
            assert data == bytes(5000) + b"one" + bytes(MIB - 4906) + b"two"
        with open(store.path / "file", "r+b") as file:
            assert file.seek(0, os.SEEK_DATA) == 4096


def test_locks_exclude_other_processes(mounted):
    with open(mounted / "file", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.lockf(file, fcntl.LOCK_EX)
        run("flock", "-n", mounted / "file", "true", status=1)
        attempt = "import fcntl; fcntl.lockf(open('file', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        assert (
            b"BlockingIOError" in run(sys.executable, "-c", attempt, cwd=mounted, status=1).stderr
        )
    run("flock", "-n", mounted / "file", "true")


def test_a_listing_has_each_lasting_name_once_while_others_come_and_go(mounted):
    lasting = {f"{number:0100}" for number in range(2000)}
    for name in lasting:
        (mounted / name).touch()
        (mounted / f"{name}.old").touch()
    seen = []
    for entry in os.scandir(mounted):
        if entry.name in lasting:
            seen.append(entry.name)
            os.rename(f"{entry.path}.old", f"{entry.path}.new")
    assert sorted(seen) == sorted(lasting)

    for count, entry in enumerate(os.scandir(mounted)):
        assert count < 2 * len(lasting)
        os.link(entry.path, f"{entry.path}.more")


@needs_root
def test_modes_and_owners_bind_other_users(store, folder):
    folder.chmod(0o755)
    shared = store.path / "shared"
    with store.mount("--allow-other"):
        shared.mkdir()
        os.chown(shared, 1, 4321)
        shared.chmod(0o2777)
        (shared / "secret").touch(0o600)
        (shared / "program").touch()
        (shared / "program").chmod(0o4777)
        run(*NOBODY, "cat", shared / "secret", status=1)
        run(*NOBODY, "sh", "-c", "echo >> program && mkdir own", cwd=shared)
    with store.mount():
        own = (shared / "own").stat()
        assert (own.st_uid, own.st_gid, own.st_mode & stat.S_ISGID) == (65534, 4321, stat.S_ISGID)
        assert stat.S_IMODE((shared / "program").stat().st_mode) == 0o777
        run(*NOBODY, "ls", store.path, status=2)


@needs_root
def test_it_needs_no_root(folder):
    """The program and its one library of SPDK's are copied to where that user can read them."""
    libraries = re.findall(r"=> (\S*isal\S*)", run("ldd", PACFS).stdout.decode())
    store = Store(folder)
    store.path.mkdir()
    for path in (PACFS, *libraries):
        shutil.copy(path, folder)
    run("chown", "-R", "65534:65534", folder)
    user = [*NOBODY, "env", f"LD_LIBRARY_PATH={folder}", folder / "pacfs"]
    run(*user, *store.words("init")[1:])
    run(*user, *store.words("mount")[1:], store.path)
    try:
        run(*NOBODY, "sh", "-c", "echo text > mnt/file", cwd=folder)
    finally:
        run(*NOBODY, "fusermount3", "-u", store.path)
    with store.mount():
        assert (store.path / "file").read_text() == "text\n"


def test_the_store_shrinks_with_its_contents(store):
    empty = store.usage()
    with store.mount():
        (store.path / "large").write_bytes(os.urandom(20 * MIB))
        for number in range(2000):
            (store.path / f"{number:0200}").write_bytes(b"small")
        run("sync", store.path)
        assert store.usage() > 27 * MIB
        os.truncate(store.path / "large", 2 * MIB)
        for number in range(1, 2000, 2):
            (store.path / f"{number:0200}").unlink()
        run("sync", store.path)
        wait_for(lambda: sum(p.stat().st_blocks for p in store.objects()) < 6.5 * 2048, "holes")
        for number in range(2, 2000, 2):
            (store.path / f"{number:0200}").unlink()
        run("sync", store.path)
        wait_for(lambda: store.usage() < empty + 3 * MIB, "the store to shrink")


def delaying(*delays):
    """A command to mount under, in which each of these system calls returns late."""
    calls = ",".join(delay.split(":")[0] for delay in delays)
    strace = ["strace", "-Df", "--seccomp-bpf", "--output=/dev/null", f"--trace={calls}"]
    return strace + [f"--inject={delay}" for delay in delays]


def plant_small(store, count):
    paths = [store.path / str(number) for number in range(count)]
    for path in paths:
        path.write_bytes(b"small")
    run("sync", store.path)
    return paths


def delete(store, paths):
    for path in paths:
        path.unlink()
    run("sync", store.path)


def test_a_seal_that_interrupts_a_tidying_gets_one_of_its_own(store):
    """The tidying's first pause ends in the middle of the seal."""
    slow = delaying(
        "fallocate:delay_exit=6ms",
        "clock_nanosleep:delay_exit=500ms:when=1",
        "fdatasync:delay_exit=300ms",
    )
    with store.mount("--seal-interval-ms=0", under=slow):
        paths = plant_small(store, 100)
        (shared,) = store.objects()
        delete(store, paths[::2])
        wait_for(lambda: shared.stat().st_blocks < 100 * 8, "the first hole")
        delete(store, paths[1::4])
        wait_for(lambda: shared.stat().st_blocks < 30 * 8, "the other holes")


def test_tidying_gets_past_an_object_that_is_slow_to_stat(store):
    with store.mount(under=delaying("newfstatat:delay_exit=6ms")):
        delete(store, plant_small(store, 20)[:1])
        (store.path / "large").write_bytes(bytes(MIB))
        run("sync", store.path)
        with open(store.path / "large", "r+b", buffering=0) as file:
            for offset in range(0, MIB, 8192):
                os.pwrite(file.fileno(), b"new", offset)
            os.fsync(file.fileno())
        wait_for(
            lambda: store.objects()[1].stat().st_blocks < 1.1 * 2048, "the next object's holes"
        )


def test_tuning_takes_effect_while_mounted(store):
    with store.mount("--seal-interval-ms=0"):
        for number in range(3000):
            (store.path / f"{number:0250}").touch()
        before = store.status()
        assert before["cache_bytes"] > MIB and before["unsealed"]
        run(PACFS, "tune", "--cache-mib=1", "--splay-probability=0.5", store.path)
        run(PACFS, "tune", "--splay-window=false", "--seal-interval-ms=1", store.path)
        after = store.status()
        assert after["cache_bytes"] <= MIB
        assert (after["splay_window"], after["splay_probability"]) == (False, 0.5)
        wait_for(lambda: not store.status()["unsealed"], "the timer's seal")
        for bad, cause in (("--splay-probability=2", "from 0 to 1"), ("--cache-mib=1M", "unit")):
            assert cause in run(PACFS, "tune", bad, store.path, status=Status.USAGE).stderr.decode()
    assert b"not mounted" in run(PACFS, "status", store.path, status=Status.USAGE).stderr


def test_a_mount_detaches_and_the_next_one_waits_for_its_seal(store):
    store.path.mkdir()
    for size in range(1, 4):
        store.do("mount")
        assert [path.stat().st_size for path in store.path.iterdir()] == [(size - 1) * MIB][
            : size - 1
        ]
        (store.path / "file").write_bytes(os.urandom(size * MIB))
        run("fusermount3", "-u", store.path)
    store.do("verify")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_seals_and_unmounts(store, number):
    with store.mount("--seal-interval-ms=0") as mount, open(store.path / "file", "w") as file:
        print("text", file=file, flush=True)
        os.kill(mount.pid, number)
        mount.wait()
        assert not os.path.ismount(store.path)
        with fails(errno.ENOTCONN):
            os.fsync(file.fileno())
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
    with store.mount():
        assert (store.path / "file").read_text() == "text\n"


def test_paths_with_commas_and_spaces_stay_text(folder):
    (odd := folder / "a,allow_other b\\c").mkdir()
    store = Store(odd)
    store.init()
    words = [*store.words("mount", "-f")[:-1], "store", "mnt"]
    with Mount(words, store.path):
        shown = run("findmnt", "-no", "FSTYPE,OPTIONS", store.path).stdout.decode()
        assert shown.startswith("fuse.pacfs") and "allow_other" not in shown


def test_refusals_name_their_cause_and_change_nothing(store, folder):
    (other := folder / "other").mkdir()
    stranger, volume = Store(other), Offline(other)
    stranger.init()
    volume.make()
    before = describe(store.store), store.anchor.read_bytes()

    def refuses(status, cause, command, **changes):
        store.but(**changes).refuses(status, cause, command)

    refuses(Status.REFUSED, "not empty", "init", uri=f"file:{folder}/new")
    refuses(Status.ANCHOR, "already belongs", "init", store=folder / "new")
    refuses(
        Status.USAGE, "would end with this command", "init", store=folder / "new", uri="memory:"
    )
    refuses(Status.KEY, "does not open", "mount", key=stranger.key)
    refuses(Status.KEY, "missing", "mount", key=folder / "missing")
    refuses(Status.ANCHOR, "another file system", "mount", uri=stranger.uri)
    refuses(Status.ANCHOR, "belongs to a volume", "mount", uri=volume.params["anchor"])
    refuses(Status.ANCHOR, "does not exist", "mount", uri=f"file:{folder}/new")
    refuses(Status.USAGE, "no header", "mount", store=other, key=store.key)
    refuses(Status.USAGE, "anchor is in the store", "init", uri=f"file:{store.store}/new/anchor")
    refuses(Status.USAGE, "would copy plaintext", "mount", path=store.store)
    refuses(Status.USAGE, "would hide", "mount", path=folder)
    refuses(Status.REFUSED, "--accept-rollback", "adopt")
    store.refuses(Status.USAGE, "does not take --tree", "mount", "--tree=dmt")
    store.refuses(Status.USAGE, "not an option", "mount", "--colour")
    assert not (folder / "new").exists()
    assert (describe(store.store), store.anchor.read_bytes()) == before

    volume.params["anchor"] = store.uri
    volume.do("format", "--force", status=Status.ANCHOR)
    assert store.anchor.read_bytes() == before[1]


def test_the_man_page_has_every_option_and_field(store):
    page = (SCRIPTS.parent / "packaging/man/pacfs.1").read_text().replace("\\-", "-")
    commands = re.findall(r"^  (\w+) ", run(PACFS, "--help").stdout.decode(), re.M)
    helps = "".join(run(PACFS, command, "--help").stdout.decode() for command in commands)
    with store.mount():
        fields = [name if name in page else name.replace("_", "-") for name in store.status()]
    assert len(commands) == 6
    assert [
        word for word in (*commands, *re.findall(r"--[\w-]+", helps), *fields) if word not in page
    ] == []


def test_the_page_of_the_manual(folder):
    page = (DOCS / "pacfs.md").read_text()
    steps = dict(re.findall(STEP, page, re.DOTALL))
    assert page.count("```sh") == len(steps)
    env = {**os.environ, "HOME": str(folder), "PATH": f"{PACFS.parent}:{os.environ['PATH']}"}
    order = ("first", "tune", "verify", "backup", "aside", "restore", "adopt")
    assert sorted(order) == sorted(steps)
    steps["backup"] += """
        pacfs mount -k ~/.pacfs/key -a file:$HOME/.pacfs/anchor ~/shared/store ~/private
        echo later > ~/private/note
        fusermount3 -u ~/private
    """
    check = """
        pacfs mount -k ~/.pacfs/key -a file:$HOME/.pacfs/anchor ~/shared/store ~/private
        cat ~/private/note
        fusermount3 -u ~/private
        flock ~/shared/store/stamp true
    """
    script = "".join(steps[name] for name in order)
    try:
        shown = run("bash", "-ec", script + check, env=env).stdout.decode()
    finally:
        run("sh", "-c", "fusermount3 -quz ~/private; true", env=env)
    assert '"cache_mib": 256' in shown and shown.endswith("hello\n")
    assert list(Path(folder, "private").iterdir()) == []


@pytest.mark.parametrize("count", [1022, 2046])
def test_two_listings_that_overlap_are_both_whole(mounted, count):
    """With these counts, the kernel's cache of a listing would end exactly with a page."""
    for number in range(count):
        (mounted / f"a{number}").touch()
    with os.scandir(mounted) as first:
        next(first)
        for number in range(1500):
            (mounted / f"b{number}").touch()
        with os.scandir(mounted) as second:
            next(second)
            assert (len(list(first)), len(list(second))) == (count - 1, count + 1499)


def test_a_mapping_that_fills_a_punched_last_block_is_data(mounted):
    (mounted / "file").write_bytes(b"x" * 67536)
    with open(mounted / "file", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        assert memory[-1:] == b"x"
        # A child's close of the file would write the mapping back.
        punch, range_ = 3, (ctypes.c_long(65536), ctypes.c_long(2000))
        assert ctypes.CDLL(None).fallocate(file.fileno(), punch, *range_) == 0
        memory[66000:66005] = b"HELLO"
        assert os.lseek(file.fileno(), 65536, os.SEEK_DATA) == 65536


def test_an_old_process_leaves_a_newer_mount_alone(store, folder):
    (other := folder / "other").mkdir()
    newer = Store(other).but(path=store.path)
    newer.init()
    with store.mount() as old:
        held = os.open(store.path, os.O_RDONLY)
        run("fusermount3", "-uz", store.path)
        with newer.mount():
            old.terminate()
            os.close(held)
            assert os.path.ismount(store.path)
