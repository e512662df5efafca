#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Measure a volume beside bdev_crypto and the bare base, then show a rollback being refused."""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import config
from harness.config import BLOCK, MIB
from harness.fio import PAPER_LOAD, Fio, Options
from harness.jsonrpc import RpcError
from harness.process import TIMEOUT, ProcessError
from harness.target import Target
from harness.volume import Code, Volume

BARE, CRYPTO, PAC = "bare", "crypto", "pac"
LABELS = {BARE: "bare base", CRYPTO: "bdev_crypto", PAC: "bdev_pac"}
TMPFS = "/dev/shm"


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return value


def parameter(text: str) -> tuple[str, Any]:
    name, found, value = text.partition("=")
    if not found:
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    is_json = value.isdecimal() or value in ("true", "false")
    return name, json.loads(value) if is_json else value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    load = parser.add_argument_group("the load, in fio's terms; the default is the PAC paper's")
    for flag, option in (
        ("--rw", "rw"),
        ("--read-percent", "rwmixread"),
        ("--bs", "bs"),
        ("--distribution", "random_distribution"),
        ("--iodepth", "iodepth"),
        ("--fsync", "fsync"),
    ):
        load.add_argument(
            flag, dest=option, metavar="VALUE", default=PAPER_LOAD[option], help=f"fio's {option}"
        )
    parser.add_argument("--rounds", type=positive, default=3, help="runs on each bdev")
    parser.add_argument("--seconds", type=positive, default=2, help="the length of a run")
    parser.add_argument("--base-mib", type=positive, default=1024, help="the size of each base")
    parser.add_argument(
        "--set",
        type=parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter for bdev_pac_create; may be repeated",
    )
    parser.add_argument("--stats", action="store_true", help="print the volume's stats too")
    return parser.parse_args()


def three_bdevs(folder: Path, base_size: int, pac_params: dict[str, Any]) -> list[config.Call]:
    """Each has its own malloc base with 4 KiB blocks, and both ciphers have 256-bit keys."""
    xts = {"cipher": "AES_XTS", "key": os.urandom(32).hex(), "key2": os.urandom(32).hex()}
    pac = {"key_name": "key", "anchor": f"file:{folder / 'anchor'}", "format": True, **pac_params}
    return [
        config.file_key("key", config.write_key(folder / "key", os.urandom(32))),
        config.call("accel_crypto_key_create", name="xts", **xts),
        config.malloc_bdev(BARE, base_size),
        config.malloc_bdev("crypto_base", base_size),
        config.malloc_bdev("pac_base", base_size),
        config.call(
            "bdev_crypto_create", name=CRYPTO, base_bdev_name="crypto_base", key_name="xts"
        ),
        config.call("bdev_pac_create", name=PAC, base_bdev_name="pac_base", **pac),
    ]


def interleaved_jobs(load: Options, rounds: int, seconds: int) -> dict[str, Options]:
    """The bdevs take turns, so that a change in the machine's speed falls on all alike."""
    # Memory is slow when first touched, and a block that was never written is quick to read.
    fill: Options = {"rw": "write", "bs": "128k", "iodepth": 8, "end_fsync": 1}
    jobs: dict[str, Options] = {f"fill-{bdev}": {"filename": bdev, **fill} for bdev in LABELS}
    for turn in range(rounds):
        timing: Options = {"time_based": 1, "runtime": seconds, "randseed": turn + 1}
        jobs |= {f"{bdev}-{turn}": {"filename": bdev, **load, **timing} for bdev in LABELS}
    return jobs


def megabytes_per_second(job: dict[str, Any]) -> float:
    return float(job["read"]["bw_bytes"] + job["write"]["bw_bytes"]) / 1e6


def measure(args: argparse.Namespace) -> None:
    load = {option: getattr(args, option, value) for option, value in PAPER_LOAD.items()}
    print(f"==> fio on {args.base_mib} MiB malloc bases: {args.rounds} rounds of {args.seconds} s")
    print("    " + " ".join(f"{option}={value}" for option, value in load.items()), flush=True)

    jobs = interleaved_jobs(load, args.rounds, args.seconds)
    with tempfile.TemporaryDirectory(prefix="pac_demo.", dir=TMPFS) as name:
        folder = Path(name)
        bdevs = three_bdevs(folder, args.base_mib * MIB, dict(args.set))
        with Fio(folder, bdevs, jobs, memory_mib=3 * args.base_mib + 1024) as fio:
            fio.wait(len(jobs) * args.seconds + 3 * TIMEOUT)
        results, stats = fio.results(), fio.final_stats()[PAC]

    print(f"\n    {'MB/s':<12} {'median':>8}   rounds")
    medians = {}
    for bdev, label in LABELS.items():
        rates = [megabytes_per_second(results[f"{bdev}-{turn}"]) for turn in range(args.rounds)]
        medians[bdev] = statistics.median(rates)
        print(f"    {label:<12} {medians[bdev]:8,.0f}   {'  '.join(f'{r:,.0f}' for r in rates)}")
    print(f"\n    bdev_pac / bdev_crypto: {medians[PAC] / medians[CRYPTO]:.2f}")
    print(f"    bdev_pac:    AES-GCM kernel {stats['crypto_kernel']}, ", end="")
    print(f"SHA-256 kernel {stats['hash_kernel']}, {stats['seals']:,} seals to a file on tmpfs")
    print("    bdev_crypto: AES-256-XTS in SPDK's software accel module, with no integrity\n")
    if args.stats:
        print(json.dumps(stats, indent=2))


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
        measure(args)
        show_rollback()
    except (ProcessError, RpcError) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
