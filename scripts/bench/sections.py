# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The measurements that have targets, the hard cases, and the comparisons of a volume's parts."""

from dataclasses import replace

from harness.fio import Options

from . import actions
from .candidates import (
    LOADS,
    MIB_PER_CACHE_MIB,
    PAPER,
    PAPERS,
    SEQUENTIAL_READ,
    bdev,
    bdevs,
    cells,
    scatter,
    slow_anchor,
    sparse,
)
from .plan import BASES, Bdev, Cell, Comparison, Section, Settings, at_least, at_most

# The least ratio to bdev_crypto, on each of BASES.
TARGETS = {
    "paper": (1.0, 0.9, 0.85),
    "write-32k": (1.0, 1.0, 0.85),
    "write-4k": (0.9, 1.5, 1.0),
    "read-32k": (1.0, 1.0, 0.9),
    "read-4k": (0.9, 0.95, 0.9),
}
LATENCY = ("p50_us", "p99_us", "p999_us")
COSTS = ("cpu_all", "cpu_work", "extra_percent")
LOCAL = ("malloc", "aio")


def table(settings: Settings) -> list[Comparison]:
    return [
        Comparison(
            name,
            cells(
                bdevs(["bare", "crypto", "pac", *PAPERS * (name == "paper")], settings.size_mib),
                load,
                {"pac": at_least(TARGETS[name][BASES.index(settings.base)])},
            ),
        )
        for name, load in LOADS.items()
    ]


def latency(settings: Settings) -> list[Comparison]:
    candidates = bdevs(["crypto", "pac"], settings.size_mib)
    load = {**LOADS["read-4k"], "iodepth": 1}
    return [Comparison("read-4k", cells(candidates, load, {"pac": at_most(1, "extra_us")}))]


def scrub(settings: Settings) -> list[Comparison]:
    volume = bdev("pac", settings.size_mib)
    both = {
        "read": Cell(volume, SEQUENTIAL_READ),
        "scrub": Cell(volume, None, at_least(0.8), after=actions.scrub),
    }
    return [Comparison("sequential-128k", both, "read")]


def async_and_sync(settings: Settings) -> list[Comparison]:
    candidates = bdevs(["sync-dmt", "async-dmt", "pac"], settings.size_mib, **slow_anchor())
    return [
        Comparison(
            f"paper-{kib}k",
            cells(candidates, {**PAPER, "bs": f"{kib}k"}, {"async-dmt": at_least(speedup)}),
            "sync-dmt",
        )
        for kib, speedup in ((32, 2.5), (256, 5.5))
    ]


def scale(_: Settings) -> list[Comparison]:
    sizes = {f"pac-{gib}g": sparse(["pac"], gib, 0.1)["pac"] for gib in (100, 1024)}
    return [Comparison("paper", cells(sizes, PAPER, {"pac-1024g": at_least(0.9)}), "pac-100g")]


def beside_crypto(volume: Bdev, settings: Settings) -> list[Comparison]:
    both = {"crypto": bdev("crypto", settings.size_mib), "pac": volume}
    return [Comparison(name, cells(both, load)) for name, load in LOADS.items()]


def cold(settings: Settings) -> list[Comparison]:
    """The least cache is 1 MiB, so the volume must grow until that is 1% of its leaves."""
    size_mib = 100 * MIB_PER_CACHE_MIB * settings.size_mib // 1024
    return beside_crypto(bdev("pac", size_mib).having(cache_mib=1), settings)


def disk_anchor(settings: Settings) -> list[Comparison]:
    return beside_crypto(replace(bdev("pac", settings.size_mib), anchor_on_disk=True), settings)


def aged(settings: Settings) -> list[Comparison]:
    """Large writes undo the ageing. So they come last, and each round has a fresh pass of it."""
    crypto = bdev("crypto", settings.size_mib)
    volume = replace(bdev("pac", settings.size_mib), history="aged")

    def comparison(name: str, load: Options, before: Options | None = None) -> Comparison:
        goal = at_least(0.7 if load["bs"] == "4k" else 0.3)
        both = {"crypto": Cell(crypto, load), "pac": Cell(volume, load, goal, before)}
        return Comparison(name, both)

    half = {**LOADS["write-32k"], "io_size": f"{settings.size_mib // 2}m"}
    return [
        *(comparison(name, LOADS[name]) for name in ("read-32k", "read-4k", "write-4k", "paper")),
        comparison("write-32k", half, scatter(settings.size_mib)),
    ]


def compact(settings: Settings) -> list[Comparison]:
    volume = bdev("pac", settings.size_mib)
    candidates = {
        "fresh": volume,
        "aged": replace(volume, history="aged"),
        "compacted": replace(volume, history="compacted"),
    }
    return [
        Comparison(name, cells(candidates, load, {"compacted": at_least(0.9)}), "fresh")
        for name, load in (("read-32k", LOADS["read-32k"]), ("sequential-128k", SEQUENTIAL_READ))
    ]


def space(settings: Settings) -> list[Comparison]:
    def counted(load: Options, size_mib: int) -> Cell:
        return Cell(
            bdev("pac", settings.size_mib),
            {**load, "io_size": f"{size_mib}m"},
            before=actions.start_counting,
            after=actions.count_bytes,
        )

    disk = Bdev("pac", 1 << 20, history="empty", whole_base=True)
    sequential = counted({**SEQUENTIAL_READ, "rw": "write", "fsync": 1000}, settings.size_mib)
    points = {
        "1-tib-disk": Cell(disk, None, at_least(92, "usable_percent"), after=actions.usable_share),
        "sequential-128k": replace(sequential, goal=at_most(4, "extra_percent")),
        "write-4k": counted(LOADS["write-4k"], settings.size_mib // 2),
    }
    return [Comparison(point, {"pac": cell}, "pac") for point, cell in points.items()]


def memory(settings: Settings) -> list[Comparison]:
    return [
        Comparison(name, {name: Cell(each, LOADS["write-32k"])}, name)
        for name, each in bdevs(["bare", "crypto", "pac", *PAPERS], settings.size_mib).items()
    ]


def trees(settings: Settings) -> list[Comparison]:
    volume = bdev("pac", settings.size_mib // 2)
    warm = {f"arity-{n}": volume.having(arity=n) for n in (128, 32, 8, 2)}
    warm["dmt"] = volume.having(tree="dmt")
    cold = {name: each.having(cache_mib=1, queue_size=256) for name, each in warm.items()}
    return [
        Comparison("paper", cells(warm, PAPER), "arity-128"),
        Comparison("write-32k", cells(warm, LOADS["write-32k"]), "arity-128"),
        Comparison("write-4k-cold", cells(cold, LOADS["write-4k"]), "arity-128"),
    ]


def ciphers(settings: Settings) -> list[Comparison]:
    volume = bdev("pac", settings.size_mib)
    each = {name: volume.having(cipher=name) for name in ("aes-256-gcm", "aes-128-gcm", "none")}
    return [
        Comparison(name, cells(each, LOADS[name]), "aes-256-gcm") for name in ("paper", "write-32k")
    ]


# In the order in which they run. Those that need a fresh volume come before the table's writes.
MAIN = [
    Section("latency", "4 KiB reads at depth 1", latency, BASES, 7, "table",
            columns=("mean_us", "extra_us", *LATENCY)),
    Section("scrub", "A scrub beside sequential reads", scrub, BASES, 3, "table"),
    Section("table", "Beside encryption alone", table, BASES, 7, "table",
            columns=("mb_s", "ratio", *LATENCY, *COSTS)),
    Section("async", "Async beside sync, with a 5 ms anchor", async_and_sync, LOCAL, 5, "async"),
    Section("scale", "From 100 GiB to 1 TiB, with 0.1% of the tree cached", scale, ("aio",), 7,
            "scale", sparse=True),
    Section("compact", "Large reads after compaction", compact, LOCAL, 5, "hard"),
    Section("aged", "A full volume that 4 KiB writes have overwritten twice", aged, LOCAL, 3,
            "hard", columns=("mb_s", "ratio", "fragmentation_percent")),
    Section("anchor", "An anchor on the disk", disk_anchor, LOCAL, 3, "hard"),
    Section("cold", "A cache of 1% of the leaves", cold, LOCAL, 3, "cold",
            columns=("mb_s", "ratio", "cache_misses_s", "extra_percent")),
    Section("space", "Space, and bytes written to the base", space, ("aio",), 1, "space",
            sparse=True, columns=("usable_percent", "extra_percent")),
    Section("memory", "Memory of a process with one bdev, after 32 KiB writes", memory, ("aio",),
            1, "", columns=("rss_mib",)),
]  # fmt: skip
# These run only when they are named.
EXTRA = [
    Section("trees", "The trees; cold has cache_mib=1 and queue_size=256", trees, ("malloc",), 5,
            "trees"),
    Section("ciphers", "The ciphers", ciphers, ("malloc",), 5, "ciphers"),
]  # fmt: skip
