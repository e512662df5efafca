#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Time each operation on a large, empty volume, and the reads and RPCs of a neighbour meanwhile."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.config import BLOCK, MIB, TIB, sparse_memory_file
from harness.jsonrpc import RpcError
from harness.machine import own_runtime_dir
from harness.nvme import Disk
from harness.process import ProcessError
from harness.target import Target
from harness.volume import Volume

ROW = "{:>5} {:<20} {:>6} {:>13} {:>16} {:>15}"
HEADINGS = ("TiB", "operation", "s", "resident MiB", "longest read ms", "longest RPC ms")
TARGETS = {"s": 1, "resident MiB": 128, "longest read ms": 100, "longest RPC ms": 100}
# NVMe counts a range's blocks in 32 bits.
UNMAP_BLOCKS = 1 << 31

Action = Callable[[], object]


def timed(action: Action) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def longest(action: Action, done: Callable[[], bool]) -> float:
    """Repeat the action until done, and at least once."""
    seconds = timed(action)
    while not done():
        seconds = max(seconds, timed(action))
    return seconds


def beside(action: Action, neighbour: Volume, disk: Disk) -> tuple[float, float, float]:
    """The seconds of an action, and of the neighbour's longest read and RPC meanwhile."""
    with ThreadPoolExecutor(2) as pool:
        work = pool.submit(timed, action)
        rpc = pool.submit(longest, neighbour.stats, work.done)
        read = longest(lambda: disk.read(0), work.done)
        return work.result(), read, rpc.result()


def operations(volume: Volume, mib: int) -> dict[str, Action]:
    def discard() -> None:
        disk = volume.connect()
        for block in range(0, disk.blocks, UNMAP_BLOCKS):
            disk.unmap(block, min(UNMAP_BLOCKS, disk.blocks - block))

    def destroy() -> None:
        volume.disconnect()
        volume.target.unexport(volume.name)
        volume.call("destroy", uuid=volume.stats()["uuid"])

    return {
        "format": lambda: volume.format(size_mib=mib),
        "close": volume.close,
        "open": volume.open,
        "set cache_mib": lambda: volume.call("set_options", cache_mib=32),
        "scrub and compact": lambda: volume.scrub(compact=True),
        "discard everything": discard,
        "destroy": destroy,
        "format 1 GiB": lambda: volume.format(size_mib=1024),
        "grow": lambda: volume.call("grow", size_mib=mib),
    }


def measure(folder: Path, tib: int) -> dict[str, float]:
    """Print a row for each operation, and return the worst of each figure."""
    volume, neighbour = Volume(folder, 0), Volume(folder, 64 * MIB, "neighbour")
    worst = dict.fromkeys(TARGETS, 0.0)
    # One reactor does everything, and sleeps when it can, so that this program gets a core.
    with (
        sparse_memory_file(tib * TIB * 9 // 8) as volume.image,
        Target(flags=["--interrupt-mode"]) as target,
    ):
        neighbour.attach(target)
        neighbour.format()
        volume.attach(target)
        disk = neighbour.connect()
        disk.write(0, b"x" * BLOCK)
        before = target.resident()

        _, read, rpc = beside(lambda: time.sleep(0.5), neighbour, disk)
        print(ROW.format(tib, "nothing", "", "", f"{read * 1000:.0f}", f"{rpc * 1000:.0f}"))
        for name, action in operations(volume, tib * TIB // MIB).items():
            seconds, read, rpc = beside(action, neighbour, disk)
            figures = (seconds, (target.resident() - before) / MIB, read * 1000, rpc * 1000)
            print(ROW.format(tib, name, f"{seconds:.2f}", *map(round, figures[1:])), flush=True)
            for heading, figure in zip(TARGETS, figures, strict=True):
                if heading != "s" or name in ("format", "open", "grow"):
                    worst[heading] = max(worst[heading], figure)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size-tib", type=int, nargs="+", default=[64], help="volume sizes")
    args = parser.parse_args()

    print("Resident memory is what the target has gained. The time's target is for format, open")
    print("and grow.")
    try:
        for tib in args.size_tib:
            print(ROW.format(*HEADINGS))
            with tempfile.TemporaryDirectory(prefix="pac_bench.") as name, own_runtime_dir():
                worst = measure(Path(name).absolute(), tib)
            for heading, target in TARGETS.items():
                verdict = "met" if worst[heading] <= target else "missed"
                print(f"{heading}: at most {worst[heading]:.2f}; target {target}: {verdict}")
    except (ProcessError, RpcError) as error:
        sys.exit(f"bench_scale: {error}")


if __name__ == "__main__":
    main()
