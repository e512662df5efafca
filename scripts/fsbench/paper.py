# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The DMT paper's two experiments on its file system: skew, and three files with three patterns.

The paper hashes a leaf's path at every write, as --update-mode sync does. I/O is direct, so that
reads reach the tree, and the cache holds a tenth of the tree.
"""

import itertools
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from statistics import median

from harness.fio import Options
from harness.pacfs import Pacfs

from .common import PAPER_LOAD, figure, fio, in_turn, megabytes_per_second, table, timed, workplace

TREES = ("balanced", "dmt")
MODES = ("sync", "async")
UNIFORM: Options = {"random_distribution": "random"}
PATTERNS: dict[str, Options] = {
    "sequential": {**UNIFORM, "rw": "rw"},
    "zipf": {},
    "uniform": UNIFORM,
}
LOADS: dict[str, Mapping[str, Options]] = {
    "Uniform": {"zipf": UNIFORM},
    **{f"Zipf({n})": {"zipf": {"random_distribution": f"zipf:{n}"}} for n in (1.2, 2.0, 2.5, 3.0)},
    "Three files at once": PATTERNS,
}


def measure(args: Namespace, system: Pacfs, mode: str, load: str) -> tuple[float, float]:
    """Returns MB/s, and the nodes that were hashed for each change to a leaf."""
    common: Options = {**PAPER_LOAD, **timed(args), "size": f"{args.size_mib}m", "direct": 1}
    jobs = {name: {**common, **options} for name, options in LOADS[load].items()}
    # A leaf covers 96 blocks.
    cache_mib = max(args.size_mib * len(jobs) // 960, 1)
    with system.mount(f"--update-mode={mode}", f"--cache-mib={cache_mib}"):
        report = fio(system.path, jobs)
        status = system.status()
    return sum(map(megabytes_per_second, report.values())), status["hashes"] / status["updates"]


def run(args: Namespace) -> Iterator[str]:
    results = defaultdict(list)
    with ExitStack() as stack:
        systems = {tree: Pacfs(stack.enter_context(workplace(args))) for tree in TREES}
        for tree, system in systems.items():
            system.init(f"--tree={tree}")
            with system.mount():
                fill: Options = {"rw": "write", "bs": "1m", "size": f"{args.size_mib}m"}
                fio(system.path, dict.fromkeys(PATTERNS, fill))
        for load, mode in itertools.product(LOADS, MODES):
            for tree in in_turn(TREES, args.rounds):
                results[mode, load, tree].append(measure(args, systems[tree], mode, load))

    def row(mode: str, load: str) -> list[str]:
        speeds, hashes = zip(
            *(zip(*results[mode, load, t], strict=True) for t in TREES), strict=True
        )
        ratios = [dmt / balanced for balanced, dmt in zip(*speeds, strict=True)]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        return [load, *(figure(median(each)) for each in speeds), ratio] + [
            figure(median(each)) for each in hashes
        ]

    columns = ["Balanced, MB/s", "DMT, MB/s", "DMT's speed", "Balanced, hashes", "DMT, hashes"]
    for mode in MODES:
        yield table([f"update-mode {mode}", *columns], (row(mode, load) for load in LOADS))
