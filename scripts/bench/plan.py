# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The terms in which a measurement is described."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

from harness.fio import Fio, Options

Sample = dict[str, float]
BASES = ("ssd", "malloc", "aio", "nvme")


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Bdev:
    """What fio drives. Within one process, equal descriptions are one bdev, filled once."""

    kind: Literal["bare", "crypto", "pac"]
    size_mib: int
    # For bdev_pac_create.
    params: Mapping[str, Any] = field(default_factory=dict)
    # What is done to it before its first round: see schedule.
    history: Literal["empty", "dotted", "filled", "aged", "aged-read", "aged-written"] = "filled"
    # The bytes from each block of a dotted bdev that is written to the next.
    stride: int = 0
    # Tells apart bdevs that are otherwise equal.
    copy: int = 0
    anchor_on_disk: bool = False
    second_base: bool = False
    # size_mib is then the base's, and the volume takes all that fits.
    whole_base: bool = False
    # fio drives a thin lvol of size_mib on the volume, or a barrier on that lvol.
    top: Literal["lvol", "barrier"] | None = None

    def having(self, **params: Any) -> "Bdev":
        """With more parameters, if it is a volume."""
        return replace(self, params={**self.params, **params}) if self.kind == "pac" else self


@dataclass(frozen=True)
class Subject:
    """A bdev in a running fio."""

    fio: Fio
    name: str
    base_name: str
    is_volume: bool


# Runs while no job does. What it returns joins the sample.
Action = Callable[[Subject], Sample]


class Goal(TypedDict):
    # One of a sample's figures, or "ratio" or "extra_us", which compare it with the baseline.
    figure: str
    bound: Literal["least", "most"]
    value: float


def at_least(value: float, figure: str = "ratio") -> Goal:
    return {"figure": figure, "bound": "least", "value": value}


def at_most(value: float, figure: str) -> Goal:
    return {"figure": figure, "bound": "most", "value": value}


@dataclass(frozen=True)
class Cell:
    """One candidate's turn in a round. A load without an io_size runs for a fixed time."""

    bdev: Bdev
    load: Options | None
    goal: Goal | None = None
    before: Action | None = None
    after: Action | None = None
    # Each round then has a new bdev, whose history ends just before its turn.
    single_use: bool = False


@dataclass(frozen=True)
class Comparison:
    """Candidates that take turns, round after round."""

    point: str
    cells: Mapping[str, Cell]
    baseline: str = "crypto"
    # Its place in its section.
    place: int = 0


@dataclass(frozen=True)
class Settings:
    base: str
    size_mib: int


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    comparisons: Callable[[Settings], list[Comparison]]
    bases: tuple[str, ...]
    rounds: int
    # Sections that name the same process share one fio, and its bdevs. With "", each comparison
    # has a fio of its own.
    process: str
    # Whether a round takes in every comparison, so that they can be set beside each other.
    # Otherwise each has all its rounds before the next begins.
    woven: bool = False
    # Its volumes are too large for any base but a sparse file, whatever base is asked for.
    sparse: bool = False
    # The figures of its table, after the candidate's name.
    columns: tuple[str, ...] = ("mb_s", "ratio")
    # A sweep's axis.
    axis: str = ""
    # If not 0, the process has only this many cores, each with a job, and one of the jobs takes
    # turns with the update thread. Such a section shares no process.
    reactors: int = 0


@dataclass(frozen=True)
class Batch:
    """Comparisons whose rounds are interleaved."""

    section: Section
    comparisons: list[Comparison]
    rounds: int


@dataclass(frozen=True)
class Session:
    """What one fio process measures."""

    base: str
    batches: list[Batch]
    reactors: int = 0
