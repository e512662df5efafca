# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""pacctl import and export."""

import json
import os
import signal
import subprocess

import pytest

import image
from harness import config
from harness.config import BLOCK, GIB, MIB, TIB
from harness.process import TIMEOUT
from harness.volume import Code
from model import content
from pacctl import DAMAGED, PACCTL, SIZE, UNCONFIRMED, Offline, Status, injecting, listed, run
from refusal import files_in


@pytest.fixture
def volume(folder):
    """It has no cipher, so that a test can find a block on the base."""
    volume = Offline(folder)
    volume.data = volume.make("--cipher=none")
    return volume


@pytest.mark.parametrize("length", [1, BLOCK + 513, MIB, SIZE - 1, SIZE])
def test_an_image_of_any_length_replaces_all_the_data(folder, volume, length):
    mixed = b"".join(os.urandom(BLOCK) if at % 7 < 3 else bytes(BLOCK) for at in range(1024))
    raw, whole = folder / "raw", mixed[:length].ljust(SIZE, b"\0")
    raw.write_bytes(mixed[:length])
    assert volume.do("import", "--force", raw)["image_bytes"] == length
    assert volume.contents() == whole

    volume.fill(2)
    assert volume.do("import", "--force", "-", input=mixed[:length])["image_bytes"] == length
    volume.do("export", folder / "out")
    assert (folder / "out").read_bytes() == whole


def test_holes_and_zeroes_cost_nothing(folder):
    """Reading a terabyte would outlast the timeout."""
    volume, raw, out = Offline(folder, TIB + 80 * GIB), folder / "raw", folder / "out"
    volume.do("format", f"--size-mib={TIB // MIB}")
    blocks = {at: content(at, 1) for at in (3, 255, 256, 2**20 + 95, TIB // BLOCK - 1)}
    image.patch(config.sparse_file(raw, TIB), {**blocks, 1000: bytes(8 * MIB)})

    sizes = {"image_bytes": TIB, "data_bytes": len(blocks) * BLOCK}
    assert volume.do("import", raw) == {"image_format": "raw", **sizes}
    assert volume.do("verify")["verified_blocks"] == len(blocks)
    assert volume.do("export", out).items() >= sizes.items()
    assert (out.stat().st_size, image.snapshot(out)) == (TIB, blocks)
    assert out.stat().st_blocks * 512 < MIB
    assert volume.image.stat().st_blocks * 512 < 4 * MIB


def test_import_starts_where_standard_input_stands(folder, volume):
    (folder / "raw").write_bytes(b"header" + volume.data[BLOCK:])
    with open(folder / "raw", "rb", buffering=0) as raw:
        raw.seek(len(b"header"))
        volume.do("import", "--force", "-", stdin=raw)
    assert volume.contents() == volume.data[BLOCK:] + bytes(BLOCK)


def test_a_refused_import_changes_nothing(folder, volume):
    large, small = config.sparse_file(folder / "large", SIZE + 1), folder / "small"
    small.write_bytes(b"x")
    for words, status, code in (
        ([small], Status.REFUSED, UNCONFIRMED),
        (["--force", large], Status.USAGE, Code.BASE_TOO_SMALL),
        (["--force", "-"], Status.USAGE, Code.INVALID),
        (["--force", folder], Status.USAGE, Code.INVALID),
        (["--force", folder / "absent"], Status.USAGE, Code.NO_DEVICE),
        (["--force", volume.key], Status.USAGE, Code.INVALID),
    ):
        volume.refuses(status, code, "import", *words)


@pytest.mark.parametrize("cause", ["overflow", "full base"])
def test_an_import_that_stops_halfway_says_so(folder, cause):
    volume, data = Offline(folder), content(0, 1, SIZE // BLOCK)
    volume.do("format", "--size-mib=4")
    words = volume.words("import", "-")
    if cause == "overflow":
        done = run(*words, input=data + b"x")
        assert done.returncode == Status.USAGE and b"grow the volume" in done.stderr
    else:
        done = run(*words, input=data, under=["prlimit", f"--fsize={3 * MIB}"])
        assert done.returncode == Status.FAILED and b"File too large" in done.stderr
    assert b"only a part" in done.stderr
    volume.do("verify")
    assert volume.fill(2) == volume.contents()


def test_export_overwrites_nothing_unasked_and_never_its_own_files(folder, volume):
    out, link = folder / "out", folder / "link"
    out.write_bytes(b"precious")
    volume.refuses(Status.REFUSED, UNCONFIRMED, "export", out)
    with open(out, "r+b"):
        volume.refuses(Status.IN_USE, Code.IN_USE, "export", "--force", out)
    for own in (volume.image, volume.key, volume.anchor):
        link.symlink_to(own)
        assert "own" in volume.refuses(Status.USAGE, Code.INVALID, "export", "--force", link)
        link.unlink()

    link.symlink_to(out)
    volume.do("export", "--force", link)
    assert link.is_symlink() and out.read_bytes() == volume.data
    assert out.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_the_result_stays_out_of_an_image_on_standard_output(folder, volume, name):
    with open(folder / "out", "wb") as out:
        done = run(*volume.words("export", "--json", name), stdout=out)
    assert json.loads(done.stderr)["image_bytes"] == SIZE
    assert (folder / "out").read_bytes() == volume.data


def test_a_bad_block_fails_an_export_unless_it_is_to_be_zeroed(folder, volume):
    out, last = folder / "out", SIZE // BLOCK - 1
    volume.spoil_data(last)
    assert f"block {last} " in volume.refuses(Status.DAMAGED, DAMAGED, "export", out)
    out.write_bytes(b"the last good export")
    volume.refuses(Status.DAMAGED, DAMAGED, "export", "--force", out)
    done = run(*volume.words("export", "-"))
    assert done.returncode == Status.DAMAGED
    assert len(done.stdout) < SIZE and volume.data.startswith(done.stdout)

    found = volume.do("export", "--force", "--zero-bad", out, status=Status.DAMAGED)
    assert listed(found) == [(last, 1)]
    assert out.read_bytes() == volume.data[:-BLOCK] + bytes(BLOCK)


@pytest.mark.parametrize(
    ("calls", "fault", "when", "status"),
    [
        ("pwrite64", "error=ENOSPC", 2, Status.FAILED),
        ("ftruncate", "error=EFBIG", 1, Status.FAILED),
        ("pwrite64", "signal=TERM", 2, -signal.SIGTERM),
        ("pwrite64", "signal=KILL", 2, -signal.SIGKILL),
        ("ftruncate", "signal=KILL", 1, -signal.SIGKILL),
        ("linkat", "error=ENOSPC", 1, Status.FAILED),
    ],
)
def test_an_export_that_is_cut_short_changes_no_file(folder, volume, calls, fault, when, status):
    out = folder / "out"
    for flags in ([], ["--force"]):
        before = files_in(folder)
        done = run(*volume.words("export", *flags, out), under=injecting(calls, fault, when))
        assert done.returncode == status, done.stderr
        assert files_in(folder) == before
        out.write_bytes(b"the last good export")


def test_an_export_that_cannot_replace_a_file_leaves_no_other(folder, volume):
    (out := folder / "out").write_bytes(b"the last good export")
    under = injecting("rename,renameat,renameat2", "error=EIO", 1)
    volume.refuses(Status.FAILED, Code.IO, "export", "--force", out, under=under)


def test_an_export_needs_a_file_system_with_unnamed_files(folder, volume):
    (subfolder := folder / "share").mkdir()
    under = injecting("openat", "error=EOPNOTSUPP", 1, [subfolder])
    message = volume.refuses(
        Status.FAILED, Code.UNSUPPORTED, "export", subfolder / "out", under=under
    )
    assert "redirect" in message and not any(subfolder.iterdir())


def test_a_reader_that_leaves_fails_the_export(volume):
    argv = [PACCTL, *volume.words("export", "-")]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        export.stdout.read(BLOCK)
        export.stdout.close()
        assert export.wait(TIMEOUT) == Status.FAILED
        assert b"Broken pipe" in export.stderr.read()
