#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Time how long clients' writes wait for a freeze that is thawed at once, under fio's load."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench_recovery import LOADS, bytes_written
from harness.config import GIB
from harness.fio import Fio
from harness.jsonrpc import RpcError
from harness.machine import own_runtime_dir
from harness.process import ProcessError, wait_for
from harness.volume import Volume

ROW = "{:>6} {:>15} {:>6} {:>16} {:>6} {:>23} {:>20}"
HEADINGS = (
    "load",
    "held ms: median",
    "max",
    "calls ms: median",
    "max",
    "slowest write, ms: with",
    "and without freezes",
)


def write_latency(fio: Fio, volume: Volume) -> Any:
    return fio.call("bdev_pac_get_stats", name=volume.name)["write_latency"]


def slowest_write(before: Any, after: Any) -> str:
    """The bound of the histogram's first bucket that has all the writes in between."""
    count = after["count"] - before["count"]
    for bound, within in after["buckets"].items():
        if within - before["buckets"][bound] == count:
            return f"<{int(bound) / 1000:.1f}"
    return "more"


def freeze_and_thaw(fio: Fio, volume: Volume, anchor: Path) -> tuple[float, float]:
    """For how many milliseconds writes were held, and how many both calls took."""
    start = time.monotonic()
    fio.call("bdev_pac_freeze", name=volume.name, snapshot_anchor=f"file:{anchor}")
    fio.call("bdev_pac_thaw", name=volume.name)
    calls = (time.monotonic() - start) * 1000
    return fio.call("bdev_pac_get_stats", name=volume.name)["freeze_last_us"] / 1000, calls


def measure(folder: Path, load: str, args: argparse.Namespace) -> str:
    volume = Volume(folder, args.size_gib * GIB)
    job = {"filename": volume.name, "time_based": 1, "runtime": "24h", **LOADS[load]}
    calls = [*volume.prerequisites(), volume.create_call(format=True)]
    with Fio(folder, calls, {"load": job}) as fio:
        wait_for(lambda: bytes_written(fio, volume), "fio to start writing")
        start = write_latency(fio, volume)
        time.sleep(args.freezes * args.pause)
        middle, times = write_latency(fio, volume), []
        for index in range(args.freezes):
            times.append(freeze_and_thaw(fio, volume, folder / f"snapshot{index}"))
            time.sleep(args.pause)
        end = write_latency(fio, volume)
    spans = [
        f"{summary(column):.1f}"
        for column in zip(*times, strict=True)
        for summary in (statistics.median, max)
    ]
    return ROW.format(load, *spans, slowest_write(middle, end), slowest_write(start, middle))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size-gib", type=int, default=8, help="the size of the base")
    parser.add_argument("--freezes", type=int, default=20, help="how many, for each load")
    parser.add_argument("--pause", type=float, default=0.5, help="seconds between two freezes")
    parser.add_argument("--dir", default=tempfile.gettempdir(), help="a folder on the disk to use")
    args = parser.parse_args()
    if args.freezes < 1 or args.size_gib < 1 or not args.pause >= 0:
        parser.error("--freezes and --size-gib must be 1 or more, and --pause 0 or more")

    print("The calls last from that of bdev_pac_freeze to the reply of bdev_pac_thaw.")
    print(ROW.format(*HEADINGS), flush=True)
    try:
        for load in LOADS:
            with tempfile.TemporaryDirectory(dir=args.dir) as name, own_runtime_dir():
                print(measure(Path(name).absolute(), load, args), flush=True)
    except (ProcessError, RpcError) as error:
        sys.exit(f"bench_freeze: {error}")


if __name__ == "__main__":
    main()
