# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The bdevs and the loads that sections are made of."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from harness.fio import PAPER_LOAD, Options

from . import actions
from .plan import Bdev, Cell, Comparison, Goal, at_least

# The leaves of this many MiB of data fill one MiB of cache.
MIB_PER_CACHE_MIB = 96

VOLUMES: dict[str, dict[str, Any]] = {
    "pac": {},
    "sync-binary": {"update_mode": "sync", "tree": "balanced", "arity": 2},
    "sync-dmt": {"update_mode": "sync", "tree": "dmt"},
    "async-dmt": {"tree": "dmt", "seal_mode": "root"},
}
PAPERS = ("sync-binary", "sync-dmt", "async-dmt")


def zipf(theta: float, centre: float = 0.5) -> Options:
    """Without a centre, fio gives each job another hot set, which a DMT would have to learn."""
    return {"random_distribution": f"zipf:{theta}:{centre}" if theta else "random"}


def uniform(rw: str, kib: int) -> Options:
    flushes: Options = {"fsync": 1000} if rw == "randwrite" else {}
    return {"rw": rw, "bs": f"{kib}k", "norandommap": 1, "iodepth": 32, **flushes}


def bulk_writes(mib: int) -> Options:
    """They undo the ageing of what they overwrite, so they stop at half of a volume's size."""
    return {**uniform("randwrite", 32), "io_size": f"{mib // 2}m"}


def scatter(mib: int) -> Options:
    """As long as the volume, it overwrites every block once, in a random order."""
    return {"rw": "randwrite", "bs": "4k", "iodepth": 32, "end_fsync": 1, "io_size": f"{mib}m"}


PAPER: Options = {**PAPER_LOAD, **zipf(2.5)}
SEQUENTIAL_READ: Options = {"rw": "read", "bs": "128k", "iodepth": 32}
# Writes change a volume's layout, and small ones most, so they come last.
LOADS: dict[str, Options] = {
    "read-32k": uniform("randread", 32),
    "read-4k": uniform("randread", 4),
    "paper": PAPER,
    "write-32k": uniform("randwrite", 32),
    "write-4k": uniform("randwrite", 4),
}
# At depth 1 fio waits for each flush, so speeds include the flushes' time. Latencies do not.
DEPTH_1: dict[str, Options] = {
    "read-4k": {**LOADS["read-4k"], "iodepth": 1},
    "write-4k": {**LOADS["write-4k"], "iodepth": 1, "fsync": 0},
    "write-4k-flush": {**LOADS["write-4k"], "iodepth": 1, "fsync": 1},
}
SMALL = {name: LOADS[name] for name in ("read-4k", "write-4k")}


def bdev(name: str, size_mib: int) -> Bdev:
    if name in VOLUMES:
        return Bdev("pac", size_mib, VOLUMES[name])
    return Bdev("bare" if name == "bare" else "crypto", size_mib)


def bdevs(names: Iterable[str], size_mib: int, **params: Any) -> dict[str, Bdev]:
    return {name: bdev(name, size_mib).having(**params) for name in names}


def pair(size_mib: int, **params: Any) -> dict[str, Bdev]:
    return bdevs(["crypto", "pac"], size_mib, **params)


def cold_pair(size_mib: int) -> dict[str, Bdev]:
    """The volume has 6 MiB of cache for each 4 GiB, which holds a seventh of its leaves."""
    return pair(size_mib, cache_mib=max(1, size_mib * 6 // 4096))


def sparse(names: Iterable[str], gib: int, cache_percent: float, **params: Any) -> dict[str, Bdev]:
    """Too large to fill. The cache is given as a share of the leaves, which are most of a tree."""
    cache_mib = max(1, round(gib * 1024 / MIB_PER_CACHE_MIB * cache_percent / 100))
    made = bdevs(names, gib * 1024, cache_mib=cache_mib, **params)
    return {name: replace(each, history="empty") for name, each in made.items()}


def slow_anchor(delay_ms: int = 5) -> dict[str, Any]:
    return {"anchor": f"memory:?delay_ms={delay_ms}"}


def cells(
    candidates: Mapping[str, Bdev], load: Options, goals: Mapping[str, Goal] | None = None
) -> dict[str, Cell]:
    return {name: Cell(each, load, (goals or {}).get(name)) for name, each in candidates.items()}


def beside_crypto(
    candidates: Mapping[str, Bdev],
    loads: Mapping[str, Options],
    targets: Mapping[str, float] | None = None,
) -> list[Comparison]:
    """targets has pac's least ratio, for the loads that have one."""
    goals = {name: {"pac": at_least(ratio)} for name, ratio in (targets or {}).items()}
    return [Comparison(n, cells(candidates, load, goals.get(n))) for n, load in loads.items()]


def counted(each: Bdev, load: Options, mib: int) -> Cell:
    """It writes this much, and counts what reaches the base."""
    load = {**load, "io_size": f"{mib}m"}
    return Cell(each, load, before=actions.start_counting, after=actions.count_bytes)
