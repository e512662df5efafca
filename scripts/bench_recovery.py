#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Time formatting, recovery after SIGKILL, and a whole discard, on large sparse files."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.config import GIB, MIB
from harness.fio import PAPER_LOAD, Fio, Options
from harness.iostat import iostat
from harness.jsonrpc import RpcError
from harness.machine import own_runtime_dir
from harness.nvme import Disk
from harness.process import ProcessError, wait_for
from harness.target import Target
from harness.volume import Volume

LOADS: dict[str, Options] = {
    "paper": PAPER_LOAD,
    # Nearly every write touches a leaf of its own, and only the volume itself seals.
    "worst": {"rw": "randwrite", "bs": "4k", "norandommap": 1, "iodepth": 32},
}
ROW = "{:>9} {:>6} {:>9} {:>11} {:>12} {:>8} {:>7} {:>10}"
HEADINGS = (
    "GiB",
    "load",
    "format s",
    "format MiB",
    "written MiB",
    "records",
    "open s",
    "discard s",
)


def timed(action: Callable[[], object]) -> str:
    start = time.monotonic()
    action()
    return f"{time.monotonic() - start:.2f}"


def bytes_written(fio: Fio, volume: Volume) -> int:
    """Zero while fio is still starting, or opening the volume."""
    fio.check_running()
    with suppress(ProcessError, RpcError):
        return int(fio.call("bdev_pac_get_stats", name=volume.name).get("data_bytes_written", 0))
    return 0


def kill_under_load(folder: Path, volume: Volume, load: Options, seconds: float) -> int:
    """Return how many bytes were written first."""
    job = {"filename": volume.name, "time_based": 1, "runtime": "24h", **load}
    with Fio(folder, [*volume.prerequisites(), volume.create_call()], {"load": job}) as fio:
        wait_for(lambda: bytes_written(fio, volume), "fio to start writing")
        time.sleep(seconds)
        return bytes_written(fio, volume)


def discard_all(volume: Volume, disk: Disk) -> None:
    disk.unmap(0, disk.blocks)
    # The tree holds a discard only after a checkpoint, so that is part of its cost.
    volume.seal()


def measure(folder: Path, size_gib: int, load: str, seconds: float) -> str:
    volume = Volume(folder, (size_gib + size_gib // 8 + 1) * GIB)
    with Target() as target:
        volume.attach(target)
        format_time = timed(lambda: volume.format(size_mib=size_gib * GIB // MIB))
        formatted = iostat(target, volume.base)["bytes_written"]
        volume.close()

    written = kill_under_load(folder, volume, LOADS[load], seconds)

    with Target() as target:
        volume.attach(target)
        open_time = timed(volume.open)
        records = volume.stats()["recovered_records"]
        disk = volume.connect()
        discard_time = timed(lambda: discard_all(volume, disk))
        volume.close()

    figures = (f"{formatted / MIB:.1f}", written // MIB, records, open_time, discard_time)
    return ROW.format(size_gib, load, format_time, *figures)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size-gib", type=int, nargs="+", default=[400, 4096], help="volume sizes")
    parser.add_argument("--seconds", type=float, default=12, help="the load before the kill")
    parser.add_argument("--dir", default=tempfile.gettempdir(), help="a folder on the disk to use")
    args = parser.parse_args()

    print(f"Each row is a new volume, killed after {args.seconds:g} s of load, then reopened.")
    print(ROW.format(*HEADINGS), flush=True)
    try:
        for size_gib in args.size_gib:
            for load in LOADS:
                with (
                    tempfile.TemporaryDirectory(prefix="pac_bench.", dir=args.dir) as name,
                    own_runtime_dir(),
                ):
                    print(measure(Path(name).absolute(), size_gib, load, args.seconds), flush=True)
    except (ProcessError, RpcError) as error:
        sys.exit(f"bench_recovery: {error}")


if __name__ == "__main__":
    main()
