# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The hard cases: a cold cache, an aged volume and an anchor on the disk."""

from dataclasses import replace

from harness.config import BLOCK, MIB, TIB

from . import actions
from .candidates import (
    DEPTH_1,
    LOADS,
    SEQUENTIAL_READ,
    SMALL,
    beside_crypto,
    bulk_writes,
    cold_pair,
    counted,
    pair,
)
from .plan import Cell, Comparison, Section, Settings, at_least

# A cold volume is this many times the size of the others.
COLD_SCALE = 4
COLD_COLUMNS = ("mb_s", "ratio", "p999_us", "misses_per_io", "compacted_blocks")


def cold(settings: Settings) -> list[Comparison]:
    targets = dict.fromkeys(SMALL, 0.8) if settings.base == "ssd" else None
    return beside_crypto(cold_pair(COLD_SCALE * settings.size_mib), SMALL, targets)


def scattered(settings: Settings) -> list[Comparison]:
    both = cold_pair(COLD_SCALE * settings.size_mib)
    return beside_crypto({**both, "pac": replace(both["pac"], history="aged")}, SMALL)


def terabyte(settings: Settings) -> list[Comparison]:
    """As many blocks as a cold volume has are spread evenly, and the loads keep to them.

    At the default size each has a leaf of its own, and the leaves take 4 GiB.
    """
    stride = TIB // (COLD_SCALE * settings.size_mib * MIB) * BLOCK
    both = {n: replace(b, history="dotted", stride=stride) for n, b in pair(TIB // MIB).items()}
    return beside_crypto(both, {n: {**load, "blockalign": stride} for n, load in SMALL.items()})


def bytes_written(settings: Settings) -> list[Comparison]:
    size = settings.size_mib
    points = {
        "write-4k-cold": (cold_pair(COLD_SCALE * size), LOADS["write-4k"], size),
        "write-4k-depth-1": (pair(size), DEPTH_1["write-4k"], size // 2),
        "write-4k-depth-1-flush": (pair(size), DEPTH_1["write-4k-flush"], size // 4),
    }
    return [
        Comparison(point, {name: counted(each, load, mib) for name, each in both.items()})
        for point, (both, load, mib) in points.items()
    ]


def aged_writes(settings: Settings) -> list[Comparison]:
    """A volume compacts itself while others take their turns. So one that must have had no idle
    time serves for one round only, and each turn ends with a wait, lest it disturb the next.
    """
    crypto, volume = pair(settings.size_mib).values()
    load = bulk_writes(settings.size_mib)
    goal = at_least(0.7) if settings.base == "aio" else None
    aged, rested = replace(volume, history="aged"), replace(volume, history="aged-written")
    points = {
        "write-32k": Cell(aged, load, goal, after=actions.idle, single_use=True),
        "write-32k-idle": Cell(rested, load, after=actions.idle),
    }
    return [Comparison(n, {"crypto": Cell(crypto, load), "pac": c}) for n, c in points.items()]


def aged_reads(settings: Settings) -> list[Comparison]:
    crypto, volume = pair(settings.size_mib).values()
    candidates = {
        "crypto": crypto,
        "before": replace(volume.having(auto_compact=False), history="aged"),
        "pac": replace(volume, history="aged-read"),
    }
    targets = {"sequential-128k": 0.9} if settings.base == "ssd" else None
    return beside_crypto(candidates, {"sequential-128k": SEQUENTIAL_READ}, targets)


def disk_anchor(settings: Settings) -> list[Comparison]:
    both = pair(settings.size_mib)
    both["pac"] = replace(both["pac"], anchor_on_disk=True)
    loads = {name: LOADS[name] for name in ("paper", "write-4k")}
    return beside_crypto(both, {**loads, "write-4k-depth-1-flush": DEPTH_1["write-4k-flush"]})


HARD = [
    Section("cold", "A full volume with a seventh of its leaves cached", cold, ("ssd",), 5, "cold",
            columns=COLD_COLUMNS),
    Section("bytes", "Bytes written to the base", bytes_written, ("ssd",), 1, "cold",
            columns=("bytes_per_byte",)),
    Section("scattered", "A cold volume that 4 KiB writes have overwritten twice", scattered,
            ("ssd",), 3, "scattered", columns=COLD_COLUMNS),
    Section("terabyte", "A sparse 1 TiB volume, with a file in memory under the delay", terabyte,
            ("ssd",), 7, "terabyte", sparse=True, columns=COLD_COLUMNS),
    Section("aged", "Large writes to an aged volume", aged_writes, ("aio",), 3, "aged",
            columns=("mb_s", "ratio", "fragmentation_percent", "compacted_blocks")),
    Section("compact", "Reads of an aged volume, before and after idle time", aged_reads, ("ssd",),
            5, "compact", columns=("mb_s", "ratio", "compacted_blocks")),
    Section("anchor", "An anchor on the disk", disk_anchor, ("ssd",), 3, "anchor"),
]  # fmt: skip
