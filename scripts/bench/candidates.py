# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The bdevs and the loads that sections are made of."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from harness.fio import PAPER_LOAD, Options

from .plan import Bdev, Cell, Goal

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


def bdev(name: str, size_mib: int) -> Bdev:
    if name in VOLUMES:
        return Bdev("pac", size_mib, VOLUMES[name])
    return Bdev("bare" if name == "bare" else "crypto", size_mib)


def bdevs(names: Iterable[str], size_mib: int, **params: Any) -> dict[str, Bdev]:
    return {name: bdev(name, size_mib).having(**params) for name in names}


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
