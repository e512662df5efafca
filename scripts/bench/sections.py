# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The measurements of a warm volume, and the comparisons of a volume's parts."""

from dataclasses import replace

from . import actions
from .candidates import (
    DEPTH_1,
    LOADS,
    PAPER,
    PAPERS,
    SEQUENTIAL_READ,
    bdev,
    bdevs,
    beside_crypto,
    cells,
    counted,
    pair,
    slow_anchor,
    sparse,
)
from .hard import HARD
from .plan import BASES, Bdev, Cell, Comparison, Section, Settings, at_least, at_most

# The least ratios to bdev_crypto, by base and load.
TARGETS = {
    "ssd": {"paper": 1.15, "write-32k": 1.1, "write-4k": 0.95, "read-32k": 1.1, "read-4k": 0.98},
    "malloc": {"paper": 1.0, "write-32k": 0.9, "write-4k": 0.9, "read-32k": 0.95, "read-4k": 0.95},
    "nvme": {"paper": 0.8, "write-32k": 0.8},
}
DEPTH_1_TARGETS = {"ssd": {"write-4k": 0.85, "write-4k-flush": 0.4}}
LATENCY = ("p50_us", "p99_us", "p999_us")
IN_MEMORY = ("ssd", "malloc")


def table(settings: Settings) -> list[Comparison]:
    candidates = bdevs(["bare", "crypto", "pac"], settings.size_mib)
    return beside_crypto(candidates, LOADS, TARGETS.get(settings.base))


def latency(settings: Settings) -> list[Comparison]:
    return beside_crypto(pair(settings.size_mib), DEPTH_1, DEPTH_1_TARGETS.get(settings.base))


def update_cost(settings: Settings) -> list[Comparison]:
    goal = at_most(1, "update_us") if settings.base in IN_MEMORY else None
    cell = Cell(bdev("pac", settings.size_mib), LOADS["write-4k"], goal)
    return [Comparison("write-4k", {"pac": cell}, "pac")]


def small_writes(settings: Settings) -> list[Comparison]:
    return beside_crypto(pair(settings.size_mib), {"write-4k": LOADS["write-4k"]})


def two_writers(settings: Settings) -> list[Comparison]:
    loads = {name: {**LOADS[name], "numjobs": 2} for name in ("write-32k", "write-4k")}
    return beside_crypto(pair(settings.size_mib), loads)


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


def lvols(settings: Settings) -> list[Comparison]:
    volume = bdev("pac", settings.size_mib).having(**slow_anchor())
    candidates = {
        "pac": volume,
        "lvol-barrier": replace(volume, top="barrier"),
        "lvol": replace(volume, top="lvol"),
    }
    return [Comparison("paper", cells(candidates, PAPER, {"lvol-barrier": at_least(0.9)}), "pac")]


def scale(_: Settings) -> list[Comparison]:
    sizes = {f"pac-{gib}g": sparse(["pac"], gib, 0.1)["pac"] for gib in (100, 1024)}
    return [Comparison("paper", cells(sizes, PAPER, {"pac-1024g": at_least(0.9)}), "pac-100g")]


def space(settings: Settings) -> list[Comparison]:
    size = settings.size_mib
    volume = bdev("pac", size)
    disk = Bdev("pac", 1 << 20, history="empty", whole_base=True)
    sequential = counted(volume, {**SEQUENTIAL_READ, "rw": "write", "fsync": 1000}, size)
    points = {
        "1-tib-disk": Cell(disk, None, at_least(92, "usable_percent"), after=actions.usable_share),
        "sequential-128k": replace(sequential, goal=at_most(4, "extra_percent")),
        "write-4k": counted(volume, LOADS["write-4k"], size // 2),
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
    warm["sha-256"] = volume.having(leaves="sha-256")
    cold = {name: each.having(cache_mib=1, queue_size=256) for name, each in warm.items()}
    return [
        Comparison("paper", cells(warm, PAPER), "arity-128"),
        Comparison("write-32k", cells(warm, LOADS["write-32k"]), "arity-128"),
        Comparison("read-4k-cold", cells(cold, LOADS["read-4k"]), "arity-128"),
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
    Section("scrub", "A scrub beside sequential reads", scrub, BASES, 3, "table"),
    Section("table", "Beside encryption alone", table, BASES, 5, "table",
            columns=("mb_s", "ratio", *LATENCY, "cpu_work")),
    Section("update", "The update thread's time at depth 32", update_cost, IN_MEMORY, 5, "table",
            columns=("mb_s", "update_us")),
    Section("latency", "Depth 1", latency, IN_MEMORY, 5, "table",
            columns=("ratio", "period_us", "extra_us", *LATENCY)),
    Section("one-core", "The whole target on one core", small_writes, ("ssd",), 5, "one-core",
            columns=("mb_s", "ratio", *LATENCY), reactors=1),
    Section("two-jobs", "Two jobs at once, on a core each", two_writers, ("ssd",), 3, "two-jobs",
            columns=("mb_s", "ratio", *LATENCY), reactors=2),
    *HARD,
    Section("async", "Async beside sync, with a 5 ms anchor", async_and_sync, ("ssd", "aio"), 3,
            "async"),
    Section("barrier", "An lvol on a volume, with a 5 ms anchor", lvols, ("ssd", "aio"), 5,
            "barrier", columns=("mb_s", "ratio", "seals_s")),
    Section("scale", "From 100 GiB to 1 TiB, with 0.1% of the tree cached", scale, ("aio",), 5,
            "scale", sparse=True),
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
