#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Measure a volume beside bdev_crypto, then show a rollback being refused."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from bench import arguments, candidates, rig, runner
from bench.plan import Batch, BenchError, Comparison, Sample, Section, Session
from harness.config import BLOCK, MIB
from harness.jsonrpc import RpcError
from harness.machine import own_runtime_dir
from harness.process import ProcessError
from harness.target import Target
from harness.volume import Code, Volume

# A smaller cold volume would have too little cache to fetch a whole queue's leaves at once.
COLD_SCALE = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="make bench has other loads, bases and parameters.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--rounds", type=arguments.above(0, int), default=3, help="runs of each load")
    add("--seconds", type=arguments.above(0.01, float), default=0.5, help="of each run")
    add("--size-mib", type=arguments.above(15, int), default=1024, help="of each bdev")
    add("--no-pin", action="store_true", help="leave threads to the scheduler: for a busy machine")
    return parser.parse_args()


def comparisons(size_mib: int) -> list[Comparison]:
    warm, cold = candidates.pair(size_mib), candidates.cold_pair(COLD_SCALE * size_mib)
    rows = {
        "Warm: the PAC paper's load": (warm, candidates.PAPER),
        "Cold: 4 KiB reads": (cold, candidates.LOADS["read-4k"]),
        "Cold: 4 KiB writes": (cold, candidates.LOADS["write-4k"]),
        "Depth 1: 4 KiB writes": (warm, candidates.DEPTH_1["write-4k"]),
        "Depth 1: a flush after each": (warm, candidates.DEPTH_1["write-4k-flush"]),
    }
    return [Comparison(label, candidates.cells(*row)) for label, row in rows.items()]


def print_row(label: str, samples: dict[str, list[Sample]]) -> None:
    crypto, pac = ([each["mb_s"] for each in samples[name]] for name in ("crypto", "pac"))
    ratios = [mine / theirs for mine, theirs in zip(pac, crypto, strict=True)]
    print(
        f"    {label:<28}{statistics.median(crypto):12,.0f}{statistics.median(pac):10,.0f}", end=""
    )
    print(f"   {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def measure(args: argparse.Namespace) -> None:
    read, write = (rig.SSD_LATENCIES[f"avg_{side}_latency"] for side in ("read", "write"))
    cold_mib = COLD_SCALE * args.size_mib
    cache_mib = candidates.cold_pair(cold_mib)["pac"].params["cache_mib"]
    print(f"==> Bdevs of {args.size_mib:,} MiB take turns, each on a model of an SSD")
    print(f"    The model is memory with {write} µs writes and {read} µs reads.")
    print(f"    The cold bdevs have {cold_mib:,} MiB, with cache_mib={cache_mib}.")
    print("    Warm and cold loads have depth 32.", flush=True)
    section = Section("demo", "", lambda s: comparisons(s.size_mib), ("ssd",), args.rounds, "")
    batches = [Batch(section, [each], args.rounds) for each in comparisons(args.size_mib)]
    pin = not args.no_pin and len(os.sched_getaffinity(0)) > 1
    measured, kernels = runner.measure(
        Session("ssd", batches), runner.Method(args.seconds, Path(tempfile.gettempdir()), pin)
    )

    print(f"\n    {'Median MB/s':<28}{'bdev_crypto':>12}{'bdev_pac':>10}   Ratio")
    for each in measured:
        print_row(each.comparison.point, each.samples)
    print()
    print(f"    bdev_pac:    AES-GCM kernel {kernels['crypto_kernel']}, ", end="")
    print(f"SHA-256 kernel {kernels['hash_kernel']}, anchor on tmpfs")
    print("    bdev_crypto: AES-256-XTS in SPDK's software accel module, with no integrity\n")


def write_balance(volume: Volume, text: str) -> None:
    disk = volume.connect()
    disk.write(0, text.encode().ljust(BLOCK))
    disk.flush()
    print(f"    wrote {text!r} and flushed: seal {volume.stats()['seal_counter']}")


def show_rollback() -> None:
    print("==> A rollback, on a file", flush=True)
    with tempfile.TemporaryDirectory(prefix="pac_demo.") as name, Target() as target:
        volume = Volume(Path(name), 64 * MIB)
        old_image = Path(name) / "old.img"
        volume.attach(target)
        volume.format()
        write_balance(volume, "balance: 100")
        volume.close()
        shutil.copyfile(volume.image, old_image)
        print("    closed the volume and copied its disk image")

        volume.open()
        print(f"    reopened it and read {volume.connect().read(0).decode().rstrip()!r}")
        write_balance(volume, "balance: 0")
        volume.close()
        shutil.copyfile(old_image, volume.image)
        print("    closed it and put the old image back")

        try:
            volume.open()
        except RpcError as refusal:
            if refusal.code != Code.ROLLBACK:
                raise
            print(f"\n    Refused, with code {refusal.code}: {refusal.message}")
        else:
            sys.exit("demo: the old image was NOT refused")


def main() -> None:
    args = parse_arguments()
    try:
        with own_runtime_dir():
            measure(args)
            show_rollback()
    except (BenchError, ProcessError, RpcError) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
