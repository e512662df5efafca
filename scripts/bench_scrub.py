#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Measure a scrub beside sequential reads of the same volume, in turns, in one SPDK process."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import config, jsonrpc
from harness.config import BLOCK, KIB, MIB
from harness.jsonrpc import RpcError
from harness.paths import BUILD, spdk_dir
from harness.process import TIMEOUT, ProcessError
from harness.rounds import Rounds
from harness.target import Target
from harness.volume import Volume

AIM = 0.8
IO_SIZE, DEPTH = 128 * KIB, 32
ROW = "{:>8} {:>10} {:>11} {:>6} {:>12}"


def start_bdevperf(folder: Path, calls: list[config.Call], bdev: str, memory_mib: int) -> Target:
    """It has reactors as a target does, which fio lacks: one for the reads, one for updates."""
    spdk = spdk_dir()
    program = spdk / "build" / "examples" / "bdevperf"
    if not program.exists():
        sys.exit(f"bench_scrub: {program} is missing: use a built tree of SPDK, with its examples")
    return Target(
        program=program,
        reactors=2,
        memory_mib=memory_mib,
        flags=["-z", "-T", bdev],
        config_file=config.write_config(folder / "config.json", calls),
        env={
            "LD_PRELOAD": str(BUILD / "lib" / "libspdk_bdev_pac.so"),
            "LD_LIBRARY_PATH": f"{spdk}/build/lib:{spdk}/dpdk/build/lib",
        },
    )


def sequential(target: Target, workload: str, seconds: int) -> float:
    """Returns MB/s."""
    job = {"workload_type": workload, "io_size": str(IO_SIZE), "queue_depth": DEPTH}
    reply = jsonrpc.call(
        target.socket, "perform_tests", {**job, "time_in_sec": seconds}, seconds + TIMEOUT
    )
    (result,) = reply["results"]
    if (result["workload"], result["status"]) != (workload, "finished"):
        raise target.error(f"did not finish the job: {result}")
    return float(result["mibps"]) * MIB / 1e6


def scrub(volume: Volume, seconds: int) -> float:
    """Returns the MB/s of as many whole scrubs as it takes to fill the time."""
    # A scrub holds back for a while after the last I/O of a client.
    time.sleep(1)
    runs: list[Any] = []
    while (elapsed_ms := sum(run["elapsed_ms"] for run in runs)) < 1000 * seconds:
        runs.append(volume.scrub())
        if runs[-1]["verified_blocks"] * BLOCK != volume.stats()["size_mib"] * MIB:
            raise volume.target.error(f"did not verify the whole volume: {runs[-1]}")
    return float(sum(run["verified_blocks"] for run in runs) * BLOCK / elapsed_ms / 1e3)


def measure(folder: Path, base: str, rounds: Rounds) -> float:
    """Prints a row, and returns its ratio."""
    volume = Volume(folder, rounds.base_mib * MIB)
    calls, memory_mib = volume.prerequisites(), 1024
    if base == "malloc":
        calls[-1] = config.malloc_bdev(volume.base, rounds.base_mib * MIB)
        memory_mib += rounds.base_mib
    calls.append(volume.create_call(format=True))

    with start_bdevperf(folder, calls, volume.name, memory_mib) as volume.target:
        seconds = 1
        # Each job starts at the first block, so one of them must reach the last.
        while sequential(volume.target, "write", seconds) * seconds * 1e6 < rounds.base_mib * MIB:
            seconds *= 2
        volume.seal()
        turns = [
            (sequential(volume.target, "read", rounds.seconds), scrub(volume, rounds.seconds))
            for _ in range(rounds.count)
        ]

    reads, scrubs = (f"{statistics.median(rates):.0f}" for rates in zip(*turns, strict=True))
    ratios = [scrubbed / read for read, scrubbed in turns]
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(ROW.format(base, reads, scrubs, f"{ratio:.2f}", spread), flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    Rounds.add_arguments(parser, Rounds(count=5, seconds=2, base_mib=2048))
    parser.add_argument("--dir", default=tempfile.gettempdir(), help="a folder on the disk to use")
    args = parser.parse_args()
    rounds = Rounds(args.rounds, args.seconds, args.base_mib)

    print(f"Full volumes on {rounds.base_mib} MiB bases: the median of {rounds.count} rounds.")
    print(f"bdevperf reads {IO_SIZE // KIB} KiB at a time, at depth {DEPTH}.")
    print(ROW.format("base", "read MB/s", "scrub MB/s", "ratio", "range"), flush=True)
    ratios = []
    try:
        for base in ("malloc", "aio"):
            with tempfile.TemporaryDirectory(prefix="pac_bench.", dir=args.dir) as name:
                ratios.append(measure(Path(name).absolute(), base, rounds))
    except (OSError, ProcessError, RpcError) as error:
        sys.exit(f"bench_scrub: {error}")
    print(f"The aim of {AIM} is {'met' if min(ratios) >= AIM else 'missed'}.")


if __name__ == "__main__":
    main()
