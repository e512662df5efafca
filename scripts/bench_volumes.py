#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Compare the trees, the update modes and the ciphers end to end, under fio."""

import argparse
import statistics
import sys
from dataclasses import dataclass

from harness.fio import PAPER_LOAD, Options
from harness.process import ProcessError
from harness.rounds import Candidate, Rounds, describe, volume

PAPER, UNIFORM_32K, UNIFORM_4K = "the paper's load", "uniform 32 KiB writes", "uniform 4 KiB writes"
UNIFORM: Options = {"rw": "randwrite", "norandommap": 1, "iodepth": 32, "fsync": 1000}
LOADS: dict[str, Options] = {
    PAPER: PAPER_LOAD,
    UNIFORM_32K: {**UNIFORM, "bs": "32k"},
    UNIFORM_4K: {**UNIFORM, "bs": "4k"},
}
ROW = "    {:<16} {:>8} {:>8} {:>8}   {:>6} {:>14}"


@dataclass
class Comparison:
    title: str
    # The others are measured against the first.
    candidates: dict[str, Candidate]
    # Small writes fragment a volume, so they come last.
    loads: list[str]


def every_tree(**params: int) -> dict[str, Candidate]:
    arities = (128, 64, 32, 16, 8, 4, 2)
    return {
        **{f"balanced-{n}": volume(tree="balanced", arity=n, **params) for n in arities},
        "dmt": volume(tree="dmt", **params),
    }


COMPARISONS = {
    "trees": Comparison("Every tree, with update_mode=async", every_tree(), [PAPER, UNIFORM_32K]),
    "cold": Comparison(
        "Every tree, with a cache and a queue too small to hide it",
        every_tree(cache_mib=1, queue_size=256),
        [UNIFORM_4K],
    ),
    "sync": Comparison(
        "The binary trees with update_mode=sync, and the defaults",
        {
            "sync-balanced-2": volume(update_mode="sync", tree="balanced", arity=2),
            "sync-dmt": volume(update_mode="sync", tree="dmt"),
            "default": volume(),
        },
        [PAPER, UNIFORM_32K],
    ),
    "ciphers": Comparison(
        "The ciphers",
        {cipher: volume(cipher=cipher) for cipher in ("aes-256-gcm", "aes-128-gcm", "none")},
        [PAPER, UNIFORM_32K],
    ),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS), help="what to compare"
    )
    Rounds.add_arguments(parser, Rounds(count=3, seconds=1, base_mib=512))
    return parser.parse_args()


def print_rates(rates: dict[str, list[float]]) -> None:
    """Ratios are taken within each round, where the machine's speed differs least."""
    print(ROW.format("MB/s", "median", "least", "most", "ratio", "its range"))
    baseline = next(iter(rates.values()))
    for name, own in rates.items():
        ratios = [rate / base for rate, base in zip(own, baseline, strict=True)]
        figures = [f"{pick(own):,.0f}" for pick in (statistics.median, min, max)]
        figures += [f"{statistics.median(ratios):.3f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        print(ROW.format(name, *figures))


def compare(comparison: Comparison, rounds: Rounds) -> None:
    print(f"==> {comparison.title}; {rounds}", flush=True)
    outcome = rounds.run(comparison.candidates, [LOADS[load] for load in comparison.loads])
    for load, rates in zip(comparison.loads, outcome.rates, strict=True):
        print(f"\n    On {load}: {describe(LOADS[load])}")
        print_rates(rates)
    stats = next(iter(outcome.stats.values()))
    print(f"\n    AES-GCM kernel {stats['crypto_kernel']}, SHA-256 kernel {stats['hash_kernel']}\n")


def main() -> None:
    args = parse_arguments()
    try:
        for name in args.only:
            compare(COMPARISONS[name], Rounds(args.rounds, args.seconds, args.base_mib))
    except ProcessError as error:
        sys.exit(f"bench_volumes: {error}")


if __name__ == "__main__":
    main()
