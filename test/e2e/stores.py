# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Running pacfs, and describing a tree of files."""

import copy
import errno
import hashlib
import os
import stat
import subprocess

import pytest

from harness.pacfs import Pacfs
from harness.process import TIMEOUT
from pacctl import Status


def run(*argv, status=0, timeout=TIMEOUT, **options):
    done = subprocess.run(argv, capture_output=True, timeout=timeout, **options)
    assert done.returncode == status, (argv, done.stdout[-3000:], done.stderr[-3000:])
    return done


class Store(Pacfs):
    def do(self, command, *options, status=Status.OK):
        words = self.words(command, *options) + [self.path] * (command == "mount")
        return run(*words, status=status)

    def but(self, **changes):
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def refuses(self, status, cause, command, *options):
        self.path.mkdir(exist_ok=True)
        assert cause in self.do(command, *options, status=status).stderr.decode()
        assert not os.path.ismount(self.path)

    def damaged(self):
        return self.do("verify", status=Status.DAMAGED).stdout.decode().splitlines()

    def objects(self):
        return sorted(self.store.glob("*.data"))

    def usage(self):
        return sum(path.stat().st_blocks * 512 for path in self.store.iterdir())

    def wait_until_closed(self):
        run("flock", self.store / "stamp", "true")


@pytest.fixture
def store(folder):
    store = Store(folder)
    store.init()
    yield store
    subprocess.run(["fusermount3", "-quz", store.path], check=False)


@pytest.fixture
def mounted(store):
    """The mount point. After the test, the file system must unmount and verify."""
    with store.mount() as mount:
        yield mount.path
    assert mount.log() == ""
    store.do("verify")


def digest(path):
    """Of the blocks that are not zero, with their offsets, so that holes take no time."""
    found = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        offset = 0
        while True:
            try:
                offset = file.seek(offset, os.SEEK_DATA) // 4096 * 4096
            except OSError as error:
                assert error.errno == errno.ENXIO
                return found.hexdigest()
            if (block := os.pread(file.fileno(), 4096, offset)).strip(b"\0"):
                found.update(b"%d:" % offset + block)
            offset += 4096


def describe(top):
    """All that an archive keeps of each file but its owner, as JSON would hold it."""
    found = {}
    for path in sorted(top.rglob("*")):
        status = path.lstat()
        names = os.listxattr(path, follow_symlinks=False)
        found[os.fsencode(path.relative_to(top)).decode("latin-1")] = [
            oct(status.st_mode),
            status.st_mtime_ns,
            {name: hashlib.sha256(os.getxattr(path, name)).hexdigest() for name in names},
            *([] if stat.S_ISDIR(status.st_mode) else [status.st_nlink, status.st_size]),
            *([os.readlink(path)] if path.is_symlink() else []),
            *([digest(path)] if stat.S_ISREG(status.st_mode) else []),
        ]
    return found


def plant(top, largest=1 << 32):
    """A little of every kind of file, in few blocks."""
    (top / "a directory/nested").mkdir(parents=True)
    (top / "a directory/small").write_bytes(b"a small file\n")
    (top / "empty").touch()
    (top / os.fsdecode(b"\xff\n\\ -" + b"x" * 250)).touch()
    os.link(top / "a directory/small", top / "hard link")
    os.symlink("../outside", top / "symbolic link")
    os.mkfifo(top / "pipe")
    os.setxattr(top / "empty", "user.long", bytes(range(256)) * 8)
    os.chmod(top / "empty", 0o4751)
    with open(top / "sparse", "wb") as file:
        for offset in (5, 400_000, largest):
            os.pwrite(file.fileno(), b"at %d" % offset, offset)
    (top / "shortened").write_bytes(b"kept, and dropped")
    os.truncate(top / "shortened", 4)
    os.utime(top / "shortened", ns=(1, -1_234_567_890_123_456_789))
