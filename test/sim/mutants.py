#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""Show that the simulator can fail: remove each of the engine's rules, and see what notices.

`make mutants` supplies the build commands. The sources are never changed: each mutant is a
scratch copy of one file. The engine is built without its asserts, so that the credit for a catch
goes to one of the simulator's own checks.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rules import CORE_RULES, Rule
from rules_modes import MODE_RULES
from rules_outages import OUTAGE_RULES
from rules_pacing import PACING_RULES
from rules_scale import SCALE_RULES
from rules_sectors import SECTOR_RULES
from rules_stacks import STACK_RULES
from rules_upkeep import UPKEEP_RULES

RULES = CORE_RULES + MODE_RULES + UPKEEP_RULES + STACK_RULES
RULES += OUTAGE_RULES + PACING_RULES + SCALE_RULES + SECTOR_RULES
ENGINE = Path(__file__).resolve().parents[2] / "lib" / "engine"


def matches(rule: Rule) -> tuple[str, list[re.Match]]:
    """Find the rule's code in its file, however that is laid out."""
    source = (ENGINE / rule.file).read_text()
    pattern = r"\s*".join(re.escape(token) for token in re.findall(r"\w+|\S", rule.code))
    return source, list(re.finditer(pattern, source))


def check_patterns() -> bool:
    stale = [(rule, count) for rule in RULES if (count := len(matches(rule)[1])) != 1]
    for rule, count in stale:
        print(f"{rule.name}: {rule.file} has its code {count} times; update test/sim/rules*.py")
    return not stale


def compile_source(source: Path, directory: Path, args: argparse.Namespace) -> Path:
    obj = directory / f"{source.stem}.o"
    command = [*shlex.split(args.compile), "-w", "-DNDEBUG", "-c", source, "-o", obj]
    subprocess.run(command, check=True)
    return obj


def build(rule: Rule, engine: list[Path], scratch: Path, args: argparse.Namespace) -> Path:
    source, (match,) = matches(rule)
    copy, program = scratch / rule.file, scratch / "pac_sim"
    copy.write_text(source[: match.start()] + rule.mutation + source[match.end() :])
    mutant = compile_source(copy, scratch, args)
    objects = [mutant if obj.name == mutant.name else obj for obj in engine] + args.objects.split()
    command = [*shlex.split(args.link), "-o", program, *objects, *shlex.split(args.libs)]
    subprocess.run(command, check=True)
    return program


def hunt(rule: Rule, engine: list[Path], args: argparse.Namespace) -> str | None:
    """Return the check that caught the mutant and its seed, or None if it survived."""
    with tempfile.TemporaryDirectory(prefix="pac-mutant-") as scratch:
        command = [build(rule, engine, Path(scratch), args), "--crashes", str(args.crashes)]
        output = subprocess.run(command, capture_output=True, text=True, check=False)
    if output.returncode == 0:
        return None
    found = re.search(r"FAILED \[(\S+)\].*?--seed (\d+)", output.stdout, re.DOTALL)
    if found is None:
        sys.exit(
            f"{rule.name}: the simulator ended with {output.returncode} and no verdict:\n"
            f"{output.stdout[:500]}{output.stderr}"
        )
    control = subprocess.run([args.simulator, "--seed", found[2]], capture_output=True, check=False)
    if control.returncode != 0:
        sys.exit(f"seed {found[2]} fails without a mutation too, so it proves nothing")
    return f"{found[1]} (seed {found[2]})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the rules to remove (all)")
    parser.add_argument("--check", action="store_true", help="only check that each rule is found")
    parser.add_argument("--crashes", type=int, default=300000, help="crash points for a survivor")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    build_options = ("simulator", "compile", "link", "libs", "objects")
    for option in build_options:
        parser.add_argument(f"--{option}")
    args = parser.parse_args()

    if not check_patterns():
        return 1
    if args.check:
        return 0
    if any(getattr(args, option) is None for option in build_options):
        parser.error("run this through 'make mutants'")
    if unknown := set(args.names) - {rule.name for rule in RULES}:
        parser.error(f"there is no rule named {', '.join(sorted(unknown))}")

    rules = [rule for rule in RULES if not args.names or rule.name in args.names]
    survivors = 0
    with (
        tempfile.TemporaryDirectory(prefix="pac-engine-") as scratch,
        ThreadPoolExecutor(args.jobs) as pool,
    ):
        sources = sorted(ENGINE.glob("*.c"))
        engine = list(pool.map(lambda path: compile_source(path, Path(scratch), args), sources))
        verdicts = pool.map(lambda rule: hunt(rule, engine, args), rules)
        for rule, verdict in zip(rules, verdicts, strict=True):
            print(f"{rule.name:26} {verdict or 'SURVIVED':32} {rule.says}", flush=True)
            survivors += verdict is None
    print(f"mutants: {len(rules) - survivors} caught, {survivors} survived")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
