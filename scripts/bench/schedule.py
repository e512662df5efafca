# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The order of a fio process's jobs. Candidates take turns, so that noise hits all alike."""

from dataclasses import dataclass, field, replace
from itertools import product

from harness.config import BLOCK, MIB
from harness.fio import Options

from . import actions
from .candidates import SEQUENTIAL_READ, bulk_writes, scatter
from .plan import Action, Bdev, Cell, Comparison, Sample, Section, Session

# fio starts jobs on a 100 ms beat. With this ramp, a run ends just before one.
RAMP_MS = 70


@dataclass
class Measured:
    section: Section
    base: str
    comparison: Comparison
    # Each candidate's sample of each round.
    samples: dict[str, list[Sample]] = field(default_factory=dict)


@dataclass
class Step:
    """A fio job, or an action in a pause between jobs."""

    bdev: Bdev
    work: Options | Action
    # Where its figures go, if they count.
    sample: Sample | None = None


def _preparation(bdev: Bdev) -> list[Step]:
    """Memory and files are slow when first touched, so a fill goes on into the spare space."""
    size = f"{bdev.size_mib * 9 // 8}m"
    fill: Options = {"rw": "write", "bs": "128k", "iodepth": 32, "end_fsync": 1, "io_size": size}
    ageing = [{**scatter(bdev.size_mib), "randseed": seed} for seed in (1001, 1002)]
    if bdev.history == "dotted":
        dots = {"bs": "4k", "io_size": f"{bdev.size_mib * MIB // bdev.stride * BLOCK // 1024}k"}
        return [Step(bdev, {**fill, **dots, "rw": f"write:{bdev.stride - BLOCK}"})]
    read_all = {**SEQUENTIAL_READ, "io_size": f"{bdev.size_mib}m"}
    histories: dict[str, list[Options | Action]] = {
        "empty": [],
        "filled": [fill],
        "aged": [fill, *ageing],
        "aged-read": [fill, *ageing, read_all, actions.idle],
        "aged-written": [fill, *ageing, bulk_writes(bdev.size_mib), actions.idle],
    }
    return [Step(bdev, work) for work in histories[bdev.history]]


def _turn(cell: Cell, seed: int, seconds: float, sample: Sample) -> list[Step]:
    steps = []
    if cell.single_use:
        cell = replace(cell, bdev=replace(cell.bdev, copy=seed))
        steps += _preparation(cell.bdev)
    if cell.before:
        steps.append(Step(cell.bdev, cell.before, sample))
    if cell.load:
        job: dict[str, str | int] = {"randseed": seed, "lat_percentiles": 1}
        if "io_size" not in cell.load:
            job |= {"time_based": 1, "runtime": f"{seconds * 1000:.0f}ms"}
            job["ramp_time"] = f"{RAMP_MS}ms"
        steps.append(Step(cell.bdev, {**job, **cell.load}, sample))
    if cell.after:
        steps.append(Step(cell.bdev, cell.after, sample))
    return steps


def arrange(session: Session, seconds: float) -> tuple[list[Step], list[Measured]]:
    """The samples are empty until the steps have run."""
    steps: list[Step] = []
    measured: list[Measured] = []
    prepared: list[Bdev] = []
    for batch in session.batches:
        for cell in (cell for each in batch.comparisons for cell in each.cells.values()):
            if cell.bdev not in prepared and not cell.single_use:
                prepared.append(cell.bdev)
                steps += _preparation(cell.bdev)
        own = [Measured(batch.section, session.base, each) for each in batch.comparisons]
        measured += own
        for number, each in product(range(1, batch.rounds + 1), own):
            # No load repeats the offsets of an earlier one, whose leaves may still be cached.
            seed = 100 * each.comparison.place + number
            # Every other round goes backwards, so that none gains from its place in the order.
            for name, cell in list(each.comparison.cells.items())[:: 1 if number % 2 else -1]:
                sample: Sample = {}
                each.samples.setdefault(name, []).append(sample)
                steps += _turn(cell, seed, seconds, sample)
    return steps, measured


def estimate(session: Session, seconds: float) -> float:
    """Roughly how many seconds it takes, if a disk writes 1 GB/s and 30,000 blocks a second."""

    def duration(step: Step) -> float:
        if callable(step.work):
            return step.bdev.size_mib / 1e3 if step.work in (actions.scrub, actions.idle) else 0
        if "runtime" in step.work:
            return seconds
        size = str(step.work["io_size"])
        mib = int(size[:-1]) / (1024 if size.endswith("k") else 1)
        if step.work["bs"] != "4k":
            return mib / 1000
        slow = session.base in ("aio", "nvme") or step.work["iodepth"] == 1
        return mib / (120 if slow else 300 if step.bdev.stride else 700)

    return 2 + sum(0.2 + duration(step) for step in arrange(session, seconds)[0])
