# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Comparing bdevs in one run of fio, where they take turns, so that noise falls on all alike."""

import argparse
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import config
from .config import MIB
from .fio import Fio, Options
from .process import TIMEOUT

TMPFS = "/dev/shm"
# Memory is slow when first touched, and a block that was never written is quick to read.
FILL: Options = {"rw": "write", "bs": "128k", "iodepth": 8, "end_fsync": 1}

# Gives the calls that make a bdev, from its name, its base's size and a folder for its files.
Candidate = Callable[[str, int, Path], list[config.Call]]


def volume(**params: Any) -> Candidate:
    """A new volume on a malloc base, with a file anchor. params go into bdev_pac_create."""

    def calls(name: str, base_size: int, folder: Path) -> list[config.Call]:
        base, key = f"{name}_base", f"{name}_key"
        create = {"key_name": key, "anchor": f"file:{folder / name}.anchor", "format": True}
        return [
            config.file_key(key, config.write_key(folder / key, os.urandom(32))),
            config.malloc_bdev(base, base_size),
            config.call("bdev_pac_create", name=name, base_bdev_name=base, **create | params),
        ]

    return calls


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return value


def describe(load: Options) -> str:
    return " ".join(f"{option}={value}" for option, value in load.items())


@dataclass
class Outcome:
    # For each load and each candidate, the MB/s of each round.
    rates: list[dict[str, list[float]]]
    # The final stats of each candidate that is a volume.
    stats: dict[str, Any]


@dataclass
class Rounds:
    count: int
    seconds: int
    base_mib: int

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser, defaults: "Rounds") -> None:
        for flag, default, text in (
            ("--rounds", defaults.count, "runs on each bdev"),
            ("--seconds", defaults.seconds, "the length of a run"),
            ("--base-mib", defaults.base_mib, "the size of each base"),
        ):
            parser.add_argument(flag, type=positive, default=default, help=text)

    def __str__(self) -> str:
        return f"fio on {self.base_mib} MiB malloc bases: {self.count} rounds of {self.seconds} s"

    def run(self, candidates: Mapping[str, Candidate], loads: Sequence[Options]) -> Outcome:
        """Fill each candidate, and then run all the rounds of each load in turn."""
        jobs = self._jobs(list(candidates), loads)
        with tempfile.TemporaryDirectory(prefix="pac_rounds.", dir=TMPFS) as path:
            folder = Path(path)
            calls = [
                call
                for name, candidate in candidates.items()
                for call in candidate(name, self.base_mib * MIB, folder)
            ]
            # A volume's buffers come from the same memory as the bases.
            memory_mib = len(candidates) * (self.base_mib + 32) + 1024
            with Fio(folder, calls, jobs, memory_mib) as fio:
                fio.wait(len(jobs) * self.seconds + len(candidates) * TIMEOUT)
            results, stats = fio.results(), fio.final_stats()

        def rates(name: str, load: int) -> list[float]:
            reports = (results[f"{name}-{load}-{turn}"] for turn in range(self.count))
            return [(job["read"]["bw_bytes"] + job["write"]["bw_bytes"]) / 1e6 for job in reports]

        return Outcome(
            [{name: rates(name, load) for name in candidates} for load in range(len(loads))], stats
        )

    def _jobs(self, names: list[str], loads: Sequence[Options]) -> dict[str, Options]:
        jobs: dict[str, Options] = {f"{name}-fill": {"filename": name, **FILL} for name in names}
        for index, load in enumerate(loads):
            for turn in range(self.count):
                timing: Options = {"time_based": 1, "runtime": self.seconds, "randseed": turn + 1}
                # Every other round goes backwards, so that none gains from its place in the order.
                for name in names[::-1] if turn % 2 else names:
                    jobs[f"{name}-{index}-{turn}"] = {"filename": name, **load, **timing}
        return jobs
