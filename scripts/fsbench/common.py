# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What the sections share."""

import json
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from harness.fio import Options

T = TypeVar("T")

# The DMT paper's load on its file system. psync has one I/O in flight, where the paper had 32.
PAPER_LOAD: Options = {
    "rw": "randrw",
    "rwmixread": 20,
    "bs": "32k",
    "norandommap": 1,
    "random_distribution": "zipf:2.5",
}


@contextmanager
def workplace(args: Namespace) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pac_bench.", dir=args.dir) as name:
        yield Path(name)


def in_turn(candidates: Sequence[T], rounds: int) -> Iterator[T]:
    """Each round starts with another candidate."""
    for first in range(rounds):
        for step in range(len(candidates)):
            yield candidates[(first + step) % len(candidates)]


def timed(args: Namespace) -> Options:
    return {"time_based": 1, "runtime": f"{args.seconds * 1000:.0f}ms"}


def fio(folder: Path, jobs: Mapping[str, Options]) -> dict[str, Any]:
    """Run the jobs at once, each on the file of its name. Returns each job's report."""
    argv = ["fio", "--output-format=json", "--ioengine=psync", "--fallocate=none", "--end_fsync=1"]
    argv += ["--group_reporting"]
    for name, options in jobs.items():
        argv += [f"--name={name}", f"--filename={name}", "--new_group"]
        argv += [f"--{option}={value}" for option, value in options.items()]
    text = subprocess.check_output(argv, cwd=folder, text=True)
    return {job["jobname"]: job for job in json.loads(text[text.index("{") :])["jobs"]}


def megabytes_per_second(job: Any) -> float:
    return float(job["read"]["bw_bytes"] + job["write"]["bw_bytes"]) / 1e6


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
