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

from harness import config, rounds
from harness.config import BLOCK, MIB
from harness.fio import PAPER_LOAD
from harness.jsonrpc import RpcError
from harness.process import ProcessError
from harness.rounds import Rounds
from harness.target import Target
from harness.volume import Code, Volume

BARE, CRYPTO, PAC = "bare", "crypto", "pac"
LABELS = {BARE: "bare base", CRYPTO: "bdev_crypto", PAC: "bdev_pac"}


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
    Rounds.add_arguments(parser, Rounds(count=3, seconds=2, base_mib=1024))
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


def bare_bdev(name: str, base_size: int, _folder: Path) -> list[config.Call]:
    return [config.malloc_bdev(name, base_size)]


def crypto_bdev(name: str, base_size: int, _folder: Path) -> list[config.Call]:
    """Like a volume, it has 256-bit keys, and a malloc base of its own with 4 KiB blocks."""
    xts = {"cipher": "AES_XTS", "key": os.urandom(32).hex(), "key2": os.urandom(32).hex()}
    return [
        config.call("accel_crypto_key_create", name="xts", **xts),
        config.malloc_bdev("crypto_base", base_size),
        config.call("bdev_crypto_create", name=name, base_bdev_name="crypto_base", key_name="xts"),
    ]


def measure(args: argparse.Namespace) -> None:
    load = {option: getattr(args, option, value) for option, value in PAPER_LOAD.items()}
    plan = Rounds(args.rounds, args.seconds, args.base_mib)
    print(f"==> {plan}\n    {rounds.describe(load)}", flush=True)

    candidates = {BARE: bare_bdev, CRYPTO: crypto_bdev, PAC: rounds.volume(**dict(args.set))}
    outcome = plan.run(candidates, [load])
    stats = outcome.stats[PAC]

    print(f"\n    {'MB/s':<12} {'median':>8}   rounds")
    medians = {}
    for bdev, label in LABELS.items():
        rates = outcome.rates[0][bdev]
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
