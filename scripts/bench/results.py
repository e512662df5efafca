# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The JSON file of results, and the statistics that are drawn from it.

"runs" says where and how each run was made. "comparisons" holds every round's figures, and names
its run. A comparison that is measured again replaces the old one whole, since only figures of
one run can be compared.
"""

import json
import os
import platform
import re
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.config import GIB
from harness.paths import SCRIPTS, spdk_dir

from .plan import BASES, BenchError, Section
from .runner import Method
from .schedule import RAMP_MS, Measured

FORMAT = 1
Record = dict[str, Any]


def _output(*argv: str | Path) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    return done.stdout.strip() or "unknown"


def describe_run(method: Method) -> Record:
    cpu = re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", _read("/proc/cpuinfo"), re.M)
    spdk = spdk_dir() / "VERSION"
    return {
        "commit": _output("git", "-C", SCRIPTS, "describe", "--always", "--dirty"),
        "hardware": {
            "cpu": "{2}, family {0}, model {1}".format(*cpu) if cpu else platform.machine(),
            "cpus": len(os.sched_getaffinity(0)),
            "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB),
            "file_system": _output("findmnt", "-fno", "FSTYPE", "-T", method.disk),
            "load_average": round(os.getloadavg()[0], 2),
        },
        "software": {
            "linux": platform.release().partition("-")[0],
            "fio": _output("fio", "--version"),
            "spdk": _read(spdk).strip() if spdk.exists() else "unknown",
        },
        "method": {"seconds": method.seconds, "ramp_seconds": RAMP_MS / 1e3, "pinned": method.pin},
    }


def _read(path: str | Path) -> str:
    return Path(path).read_text()


def record(measured: Measured, run: str) -> Record:
    def cell(name: str) -> Record:
        plan, samples = measured.comparison.cells[name], measured.samples[name]
        figures = [figure for figure in samples[0] if all(figure in each for each in samples)]
        return {
            "bdev": {name: value for name, value in asdict(plan.bdev).items() if value},
            "load": plan.load,
            "goal": plan.goal,
            "rounds": {f: [float(f"{each[f]:.5g}") for each in samples] for f in figures},
        }

    return {
        "section": measured.section.name,
        "base": measured.base,
        "point": measured.comparison.point,
        "place": measured.comparison.place,
        "baseline": measured.comparison.baseline,
        "run": run,
        "cells": {name: cell(name) for name in measured.samples},
    }


def key(comparison: Record) -> tuple[str, str, str]:
    return comparison["section"], comparison["base"], comparison["point"]


def of_section(comparisons: Sequence[Record], section: Section) -> list[Record]:
    own = [each for each in comparisons if each["section"] == section.name]
    return sorted(own, key=lambda each: (BASES.index(each["base"]), each["place"]))


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.runs: dict[str, Record] = {}
        self.comparisons: list[Record] = []
        if not path.exists():
            return
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
            self.runs, self.comparisons = stored["runs"], stored["comparisons"]
        except (ValueError, KeyError, TypeError) as error:
            raise BenchError(f"cannot use {path} ({error}): move it, or use --out") from None

    def add(self, run: str, description: Record, records: list[Record]) -> None:
        """Merge them in, and save the file."""
        merged = {key(each): each for each in [*self.comparisons, *records]}
        self.comparisons = list(merged.values())
        used = {each["run"] for each in self.comparisons}
        self.runs = {k: v for k, v in {**self.runs, run: description}.items() if k in used}
        # A line for each comparison keeps the file small, and its changes readable.
        lines = ",\n".join(json.dumps(each, separators=(",", ":")) for each in self.comparisons)
        head = f'"format": {FORMAT},\n"runs": {json.dumps(self.runs, indent=1)}'
        draft = self._path.with_suffix(".tmp")
        with draft.open("w") as file:
            file.write(f'{{\n{head},\n"comparisons": [\n{lines}\n]\n}}\n')
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float


def spread(comparison: Record, name: str, figure: str, baseline: str = "") -> Spread | None:
    """Comparisons with the baseline are made within each round, where the machine varies least."""
    cells = comparison["cells"]
    own = cells.get(name, {}).get("rounds", {})
    other = cells.get(baseline or comparison["baseline"], {}).get("rounds", {})

    def pairs(of: str) -> list[tuple[float, float]]:
        return list(zip(own.get(of, []), other.get(of, []), strict=False))

    if figure == "ratio":
        values = [mine / theirs for mine, theirs in pairs("mb_s")]
    elif figure == "extra_us":
        values = [mine - theirs for mine, theirs in pairs("period_us")]
    else:
        values = own.get(figure, [])
    return Spread(statistics.median(values), min(values), max(values)) if values else None


def speed(comparison: Record, name: str, baseline: str) -> Spread | None:
    """As a ratio to the baseline's, or in MB/s without one."""
    return spread(comparison, name, "ratio" if baseline else "mb_s", baseline)


def is_met(comparison: Record, name: str) -> bool:
    goal = comparison["cells"][name]["goal"]
    found = spread(comparison, name, goal["figure"])
    assert found
    margin: float = found.median - goal["value"]
    return margin >= 0 if goal["bound"] == "least" else margin <= 0
