# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Measure pacfs beside gocryptfs and CryFS, at scale, and as the DMT paper ran it."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

from bench.arguments import above
from harness.paths import BUILD, spdk_dir
from harness.process import ProcessError

from . import paper, peers, scale

SECTIONS = {"peers": peers.run, "scale": scale.run, "paper": paper.run}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench-pacfs", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(SECTIONS)}")
    add("--rounds", type=above(0, int), default=3, help="default: 3")
    add("--seconds", type=above(0.01, float), default=2, help="of a timed load (default: 2)")
    add("--size-mib", type=above(3, int), default=1024, help="of a large file (default: 1024)")
    add("--files", type=above(999, int), default=1_000_000, help="for scale (default: 1000000)")
    add("--source", type=Path, help="the source tree to unpack (default: SPDK's)")
    add("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS), help="default: both")
    add("--loads", type=above(0, int), help="in peers, only this many of the loads on one file")
    add("--warm-memory", action="store_true", help="in peers, touch free memory before each load")
    add("--dir", type=Path, default="/var/tmp", help="on the disk to measure (default: /var/tmp)")
    add("--out", type=Path, default=BUILD / "results", help="default: BUILD/results")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    args.source, args.dir = args.source or spdk_dir(), args.dir.resolve()
    return args


def main() -> None:
    args = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        for name in args.sections or SECTIONS:
            print(f"==> pacfs: {name}\n", flush=True)
            text = "\n\n".join(SECTIONS[name](args)) + "\n"
            print(text, flush=True)
            (args.out / f"pacfs-{name}.md").write_text(text, encoding="utf-8")
    except (OSError, ProcessError, subprocess.SubprocessError) as error:
        sys.exit(f"bench-pacfs: {error}")
    except KeyboardInterrupt:
        sys.exit("bench-pacfs: interrupted")


if __name__ == "__main__":
    main()
