# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""A file: anchor's cost, backups, directory and mounts. test_faults.py has a full disk."""

import os
import re
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import pacctl
from harness.jsonrpc import RpcError
from harness.process import ProcessError, wait_for
from harness.volume import Code
from model import content
from tracing import attached


@contextmanager
def gone(directory):
    away = directory.rename(directory.with_suffix(".away"))
    yield
    away.rename(directory)


def anchor_traced(target, output, *flags):
    tasks = Path(f"/proc/{target.pid}/task").iterdir()
    (thread,) = (task.name for task in tasks if (task / "comm").read_text() == "pac_anchor\n")
    return attached(["strace", f"--output={output}", f"--attach={thread}", *flags])


def test_seal_is_one_write_and_one_sync(volume, target, folder):
    volume.format(seal_interval_ms=0)
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    before = volume.stats()["seals"]
    with anchor_traced(target, folder / "trace"):
        for block in range(20):
            disk.write(block, content(block, 2), fua=True)
    assert volume.stats()["seals"] - before == 20

    calls = Counter(re.findall(r"^(\w+)\(", (folder / "trace").read_text(), re.MULTILINE))
    # The thread waits for each call, and wakes the update thread if that is asleep.
    assert calls.pop("futex", 0) <= 21 and calls.pop("write", 0) <= 20
    assert calls == {"statx": 20, "pread64": 20, "pwrite64": 20, "fdatasync": 20}


def test_flush_outlasts_a_failed_sync(volume, target, start, folder):
    volume.format()
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    with volume.anchor.open("rb") as spoilt:
        with anchor_traced(target, folder / "trace", "--inject=fdatasync:error=EIO:when=1"):
            disk.write(0, content(0, 2), fua=True)
        assert os.fstat(spoilt.fileno()).st_nlink == 0, "the record is in a new file"
    assert volume.stats()["anchor_errors"] == 1
    target.kill()

    volume.attach(start())
    volume.open()
    assert volume.connect().read(0) == content(0, 2)


def test_hard_link_is_a_backup(volume, folder):
    volume.format(seal_interval_ms=0)
    disk = volume.connect()
    disk.write(0, content(0, 1), fua=True)
    os.link(volume.anchor, backup := folder / "backup")
    record = backup.read_bytes()
    disk.write(0, content(0, 2), fua=True)
    assert backup.read_bytes() == record != volume.anchor.read_bytes()


def test_seal_restores_a_directory_that_was_deleted(volume, start, folder):
    trusted = folder / "trusted"
    trusted.mkdir()
    volume.params["anchor"] = f"file:{trusted}/anchor"
    volume.format()
    shutil.rmtree(trusted)
    volume.connect().write(0, content(0, 1), fua=True)
    volume.target.kill()

    volume.attach(start())
    volume.open()
    assert volume.connect().read(0) == content(0, 1)


def test_outage_holds_up_no_flush_reset_or_shutdown_for_long(volume, target, start, folder):
    def opens():
        """A loaded machine can miss so short a timeout."""
        with suppress(RpcError):
            volume.open(anchor_timeout_ms=300)
            return True

    def flushes():
        return disk.wait(disk.submit(disk.flush_command())) == 0

    trusted = folder / "trusted"
    trusted.mkdir()
    volume.params["anchor"] = f"file:{trusted}/anchor"
    volume.format()
    volume.close()
    wait_for(opens, "the volume to open")
    disk = volume.connect()

    with gone(trusted):
        disk.write(0, content(0, 1))
        assert not flushes()
        assert disk.read(0) == content(0, 1)
        wait_for(lambda: "directory must exist" in volume.stats()["last_error"], "the remedy")
        disk.submit(disk.flush_command())
        disk.reset()
    disk = volume.connect()
    wait_for(flushes, "service to resume")

    with gone(trusted):
        disk.write(1, content(1, 1))
        volume.disconnect()
        with pytest.raises(ProcessError, match="exited with status 2;"):
            target.terminate()
    volume.attach(start())
    volume.open()
    assert volume.connect().read(0, 2) == content(0, 1, 2)


@pytest.mark.parametrize(
    "mounts, anchor, code, words",
    [
        ("mount --bind anchor dir/a", "dir/a", Code.ANCHOR_DOWN, "it is a mount point"),
        (
            "mount -o bind,ro dir dir; mount --bind anchor dir/a",
            "dir/a",
            Code.ANCHOR_DOWN,
            "it is a mount point",
        ),
        ("mount --bind empty dir/a", "dir/a", Code.ANCHOR_DAMAGED, "it is a mount point"),
        ("cp anchor dir/a; mount -o bind,ro dir dir", "dir/a", Code.ANCHOR_DOWN, "read-only mount"),
        ("mount -t tmpfs none dir", "dir", Code.ANCHOR_DAMAGED, "a directory and a mount point"),
    ],
)
def test_refusal_names_the_mount(folder, mounts, anchor, code, words):
    (folder / "dir").mkdir()
    for name in ("dir/a", "empty"):
        (folder / name).touch()
    (folder / "image").write_bytes(content(0, 1))
    pacctl.result("keygen", "key", cwd=folder)
    volume = ["-b", "base", "-k", "key", "-a"]
    (folder / "base").write_bytes(bytes(16 << 20))
    pacctl.result("format", *volume, f"file:{folder}/anchor", cwd=folder)

    under = ["unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "sh"]
    options = {"status": pacctl.Status.ANCHOR, "under": under, "cwd": folder}
    error = pacctl.result(
        "import", "--force", *volume, f"file:{folder}/{anchor}", "image", **options
    )["error"]
    assert error["code"] == code and words in error["message"], error
    pacctl.result("verify", *volume, f"file:{folder}/anchor", cwd=folder)


def test_rpc_reply_names_the_cause(volume, folder):
    for anchor, words in [
        ("file:anchor", "has a relative path: give the absolute path"),
        (f"file:{folder}", "is a directory: name a file inside it"),
        (f"file:{folder}/no/anchor", f"there is no directory {folder}/no"),
    ]:
        with pytest.raises(RpcError, match=words):
            volume.format(anchor=anchor)
