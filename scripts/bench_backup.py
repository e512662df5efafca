#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Time backups of a running volume, what they cost its clients, a verification and a restore."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench_recovery import LOADS, bytes_written
from harness.config import BLOCK, MIB
from harness.fio import Fio
from harness.jsonrpc import RpcError
from harness.machine import own_runtime_dir
from harness.nvme import Disk
from harness.page_cache import cache_drop
from harness.paths import BUILD
from harness.process import ProcessError, wait_for
from harness.target import Target
from harness.volume import Volume

PACCTL = BUILD / "bin" / "pacctl"
ROW = "{:<34} {:>9} {:>11} {:>8} {:>7} {:>11}"
HEADINGS = ("", "data MiB", "stored MiB", "seconds", "MiB/s", "memory MiB")
DEPTH = 32


def measure(label: str, vault: Path, *words: str | Path) -> float:
    """Run pacctl with none of the earlier backups in the page cache, and print a row.

    Returns its time in seconds.
    """
    cache_drop(vault)
    start = time.monotonic()
    with subprocess.Popen([PACCTL, *words, "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        found = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.monotonic() - start
    if "error" in found:
        raise ProcessError(found["error"]["message"])
    data = found["data_bytes"] / MIB
    stored = f"{Path(found['file']).stat().st_size / MIB:.2f}" if "file" in found else ""
    figures = (f"{data:.1f}", stored, f"{seconds:.2f}", f"{data / seconds:.0f}")
    print(ROW.format(label, *figures, usage.ru_maxrss // 1024), flush=True)
    return seconds


def fill(volume: Volume, size_mib: int) -> None:
    words = ["import", "--create", f"--size-mib={size_mib}", "-"]
    words += ["-b", str(volume.image), "-k", str(volume.key), "-a", volume.params["anchor"]]
    chunk = os.urandom(MIB)
    with subprocess.Popen(
        [PACCTL, *words], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as run:
        assert run.stdin is not None
        for _ in range(size_mib):
            run.stdin.write(chunk)
    if run.returncode != 0:
        raise ProcessError("pacctl import has failed")


def scatter(disk: Disk, percent: float) -> None:
    """Overwrite this share of the blocks, one by one and at random."""
    blocks, data = random.sample(range(disk.blocks), int(disk.blocks * percent / 100)), b"x" * BLOCK
    for at in range(0, len(blocks), DEPTH):
        disk.run(*(disk.write_command(block, data) for block in blocks[at : at + DEPTH]))


def back_up_under_load(folder: Path, volume: Volume, load: str) -> None:
    """Compare fio's writes during a full backup with those of the second before it."""
    vault = folder / f"vault-{load}"
    job = {"filename": volume.name, "time_based": 1, "runtime": "24h", **LOADS[load]}
    words = ["backup", volume.name, "--socket", f"{folder}/fio.sock", "--to", str(vault)]
    words += ["-k", str(volume.key), "--snapshot-anchor", f"file:{folder}/backup-{load}"]
    with Fio(folder, [*volume.prerequisites(), volume.create_call()], {"load": job}) as fio:
        start = wait_for(lambda: bytes_written(fio, volume), "fio to start writing")
        time.sleep(1)
        middle = bytes_written(fio, volume)
        seconds = measure(f"full backup under the {load} load", vault, *words)
        during = (bytes_written(fio, volume) - middle) / seconds
    print(f"  fio wrote {(middle - start) / MIB:.0f} MiB/s before, and {during / MIB:.0f} during")
    shutil.rmtree(vault)


def run_all(folder: Path, size_mib: int) -> None:
    volume, vault = Volume(folder, (size_mib + size_mib // 8 + 128) * MIB), folder / "vault"
    fill(volume, size_mib)
    with Target() as target:
        volume.attach(target)
        volume.open(auto_compact=False)
        disk = volume.connect()
        source = [volume.name, "--socket", str(target.socket)]
        for number, percent in enumerate((0, 0, 0.1, 1)):
            scatter(disk, percent)
            label = f"backup after {percent}% random writes" if number else "full backup"
            names = ["-k", str(volume.key), "--snapshot-anchor", f"file:{folder}/backup{number}"]
            measure(label, vault, "backup", *source, "--to", vault, *names)
        volume.close()
    for load in LOADS:
        back_up_under_load(folder, volume, load)
    volume.image.unlink()
    measure("verify-backup", vault, "verify-backup", "--from", vault, *names)
    place = ["-b", f"{folder}/restored.img", "-a", f"file:{folder}/restored"]
    measure("restore", vault, "restore", "--from", vault, *names, *place)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size-mib", type=int, default=4096, help="the volume, which is filled")
    parser.add_argument("--dir", default=tempfile.gettempdir(), help="a folder on the disk to use")
    args = parser.parse_args()

    print(ROW.format(*HEADINGS), flush=True)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="pac_bench.", dir=args.dir) as name,
            own_runtime_dir(),
        ):
            run_all(Path(name).absolute(), args.size_mib)
    except (ProcessError, RpcError) as error:
        sys.exit(f"bench_backup: {error}")


if __name__ == "__main__":
    main()
