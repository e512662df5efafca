# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Real programs on pacfs. Each checks its own data, through a new mount where it can."""

import sys

from harness.paths import SCRIPTS, spdk_dir
from harness.process import TIMEOUT
from stores import describe, plant, run

TOP = SCRIPTS.parent
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@bdev-pac.invalid"]


def test_git_and_a_build_of_this_project(store):
    tree = store.path / "tree"
    with store.mount():
        tree.mkdir()
        run("cp", "-a", *(TOP / name for name in ("Makefile", "app", "lib", "mk", "scripts")), tree)
        for words in (["init"], ["add", "."], ["commit", "-m", "first"], ["gc"]):
            run(*GIT, *words, cwd=tree)
        run(*GIT, "clone", tree, store.path / "clone")
    tree = store.path / "clone"
    with store.mount():
        run(*GIT, "fsck", "--strict", cwd=tree)
        assert run(*GIT, "status", "--porcelain", cwd=tree).stdout == b""
        build = [
            "env",
            "-u",
            "MAKEFLAGS",
            "make",
            "-j2",
            f"SPDK_DIR={spdk_dir()}",
            "CFLAGS=-O0 -g0",
        ]
        run(*build, "BUILD=build", "build/bin/pacfs", cwd=tree, timeout=10 * TIMEOUT)
    with store.mount():
        assert run(tree / "build/bin/pacfs", "--version").stdout.startswith(b"pacfs ")


def test_sqlite_with_two_writers(store):
    database = store.path / "database"
    rows = "insert into t values (randomblob(3000));" * 40
    writer = f"sqlite3 -cmd '.timeout 600000' database '{rows}'"
    with store.mount():
        run("sqlite3", database, "create table t (b)")
        for journal in ("delete", "wal"):
            run("sqlite3", database, f"pragma journal_mode={journal}")
            run("sh", "-ec", f"{writer} & {writer}; wait $!", cwd=store.path, timeout=5 * TIMEOUT)
        run("sqlite3", database, "delete from t where rowid % 2; vacuum")
    with store.mount():
        found = run("sqlite3", database, "pragma integrity_check; select count(*) from t").stdout
    assert found.split() == [b"ok", b"80"]


def test_rsync_and_tar(store, folder):
    plant(plain := folder / "plain", largest=30_000_000)
    tar = ["tar", "--xattrs", "--sparse", "--format=posix", "-p"]
    run(*tar, "-cf", folder / "archive", "-C", plain, ".")
    with store.mount():
        run("rsync", "-aHXS", f"{plain}/", store.path / "rsync")
        (store.path / "tar").mkdir()
        run(*tar, "-xf", folder / "archive", "-C", store.path / "tar")
    with store.mount():
        assert run("rsync", "-aHXSnci", f"{plain}/", store.path / "rsync").stdout == b""
        assert describe(store.path / "tar") == describe(plain)
        run(*tar, "-df", folder / "archive", "-C", store.path / "tar")


def test_fio_verifies_what_it_wrote(store):
    jobs = {
        "odd": "--bsrange=513-70000 --bs_unaligned=1 --rw=write",
        "direct": "--bsrange=4k-256k --direct=1 --ioengine=libaio --iodepth=16 --fsync=20",
        "mapped": "--ioengine=mmap",
        "skewed": "--random_distribution=zipf:1.2 --bs=32k --fdatasync=50",
    }
    argv = ["fio", "--size=12m", "--rw=randwrite", "--verify=crc32c", "--verify_state_save=0"]
    for name, options in jobs.items():
        argv += [f"--name={name}", *options.split()]
    with store.mount("--cache-mib=1", "--splay-probability=1", "--seal-interval-ms=20"):
        run(*argv, cwd=store.path)
        assert store.status()["splays"] > 0
    with store.mount():
        run(*argv[:1], "--verify_only", *argv[1:], cwd=store.path)


def test_stress_ng(mounted):
    counts = {
        "chmod": 2, "dentry": 500, "dir": 500, "fallocate": 2, "filename": 300, "flock": 300,
        "fpunch": 1, "hdd": 100, "iomix": 300, "link": 1, "lockf": 300, "mknod": 100,
        "mmap": 2, "rename": 300, "seek": 200, "symlink": 1, "utime": 200, "xattr": 1,
    }  # fmt: skip
    argv = ["stress-ng", "--verify", "--temp-path", mounted, "--timeout=5", "--mmap-file"]
    argv += [f"--{name}-bytes=4m" for name in ("fallocate", "hdd", "iomix", "mmap")]
    for name, count in counts.items():
        argv += [f"--{name}=1", f"--{name}-ops={count}"]
    said = run(*argv, timeout=5 * TIMEOUT).stderr.decode()
    assert "successful run" in said and "skipp" not in said, said
    assert list(mounted.iterdir()) == []


def test_the_benchmark_runs_beside_a_peer(folder):
    """CryFS is left out, because it takes seconds to derive its key at each mount."""
    options = "--rounds 1 --seconds 0.02 --size-mib 4 --files 1000 --peers gocryptfs"
    places = ["--source", TOP / "mk", "--dir", folder, "--out", folder / "out"]
    argv = [sys.executable, "-m", "fsbench", *options.split(), *places]
    run(*argv, cwd=SCRIPTS, timeout=10 * TIMEOUT)
    tables = "".join(path.read_text() for path in sorted((folder / "out").iterdir()))
    for line in ("| Load | pacfs | gocryptfs |", "| 1,000 | ", "| Three files at once | "):
        assert line in tables
    assert [path.name for path in folder.iterdir()] == ["out"]
