# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The command line."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.paths import BUILD

from .plan import BASES
from .selection import GROUPS, SECTIONS

SECONDS, QUICK_SECONDS = 0.5, 0.2


def above(limit: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not limit < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be more than {limit}")
        return value

    return number


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def _parameter(text: str) -> tuple[str, Any]:
    name, found, value = text.partition("=")
    if not found:
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _listing() -> str:
    lines = ["sections:", *(f"  {each.name:<10}{each.title}" for each in SECTIONS), "", "groups:"]
    lines += [f"  {name:<10}{' '.join(s.name for s in own)}" for name, own in GROUPS.items()]
    return "\n".join(lines)


def parse(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench",
        description=description,
        epilog=_listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="or a group; default: main sweeps")
    add("--base", nargs="+", choices=BASES, help="default: those that suit each section")
    add("--load", nargs="+", metavar="NAME", help="only these loads, or points of a sweep")
    add("--candidate", nargs="+", metavar="NAME", help="only these, and the baseline")
    add("--set", type=_parameter, action="append", default=[], metavar="NAME=VALUE",
        help="add pac-set, which is pac with this bdev_pac_create parameter")  # fmt: skip
    add("--quick", action="store_true", help="only the targets, briefly, and most on one base")
    add("--rounds", type=above(0, int), help="default: 1 to 7, by section")
    add("--seconds", type=above(0.01, float), help=f"of each run (default: {SECONDS})")
    add("--size-mib", type=above(15, int), default=1024, help="of a filled volume (default: 1024)")
    add(
        "--dir", type=_folder, default="/var/tmp", help="on the disk to measure (default: /var/tmp)"
    )
    add("--no-pin", action="store_true", help="leave threads to the scheduler: for a busy machine")
    add("--out", type=Path, help="default: BUILD/results, or BUILD/results-quick")
    add("--resume", action="store_true", help="skip what OUT has results for")
    add("--list", action="store_true", help="show what would run, and for about how long")
    add("--report", action="store_true", help="measure nothing: make the tables and plots again")
    add("--no-plots", action="store_true", help="make only the tables")
    args = parser.parse_args()

    known = {**{section.name: [section] for section in SECTIONS}, **GROUPS}
    names = args.sections or (["targets"] if args.quick else ["main", "sweeps"])
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(known)}")
    args.sections = [s for s in SECTIONS if any(s in known[name] for name in names)]
    args.seconds = args.seconds or (QUICK_SECONDS if args.quick else SECONDS)
    args.out = args.out or BUILD / ("results-quick" if args.quick else "results")
    return args
