#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""Show that the simulator can fail: break each of the engine's rules, and see what notices.

A rule is a line of rules.tsv, and one or more switches in the source (lib/util/mutant.h).
"""

import argparse
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
RULES = dict(line.split("\t") for line in (HERE / "rules.tsv").read_text().splitlines())
SOURCE = "".join(path.read_text() for path in sorted(HERE.parents[1].glob("lib/engine/**/*.[ch]")))


def hunt(rule, args):
    """Return the check that caught the mutant and its seed, or None if it survived."""
    command = [args.simulator, "--mutant", rule, "--crashes", str(args.crashes)]
    output = subprocess.run(command, capture_output=True, text=True, check=False)
    if output.returncode == 0:
        return None
    found = re.search(r"FAILED \[(\S+)\].*?--seed (\d+)", output.stdout, re.DOTALL)
    if found is None:
        sys.exit(
            f"{rule}: the simulator ended with {output.returncode} and no verdict:\n"
            f"{output.stdout[:500]}{output.stderr}"
        )
    control = subprocess.run([args.simulator, "--seed", found[2]], capture_output=True, check=False)
    if control.returncode != 0:
        sys.exit(f"seed {found[2]} fails without a mutation too, so it proves nothing")
    return f"{found[1]} (seed {found[2]})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator", help="the path of pac_sim_mutants")
    parser.add_argument("names", nargs="*", help="the rules to break (all)")
    parser.add_argument("--share", type=int, help="only so many, drawn with the source as the seed")
    parser.add_argument("--crashes", type=int, default=300000, help="crash points for a survivor")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_intermixed_args()

    switches = set(re.findall(r'PAC_(?:MUTATE|OMIT|INJECT)\(\s*"([^"]+)"', SOURCE))
    if odd := switches ^ set(RULES):
        sys.exit(f"rules.tsv and the engine's switches differ in: {', '.join(sorted(odd))}")
    if unknown := set(args.names) - set(RULES):
        parser.error(f"there is no rule named {', '.join(sorted(unknown))}")

    rules = args.names or list(RULES)
    if args.share is not None:
        rules = random.Random(SOURCE).sample(rules, min(args.share, len(rules)))
    survivors = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for rule, verdict in zip(rules, pool.map(lambda r: hunt(r, args), rules), strict=True):
            print(f"{rule:26} {verdict or 'SURVIVED':32} {RULES[rule]}", flush=True)
            survivors += verdict is None
    print(f"mutants: {len(rules) - survivors} passed, {survivors} failed")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
