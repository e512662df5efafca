# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The papers' sweeps. Each of PAC's varies one thing about its load, with its 5 ms anchor."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from harness.fio import Options

from . import actions
from .candidates import PAPER, PAPERS, bdevs, cells, slow_anchor, sparse, zipf
from .plan import Cell, Comparison, Section, Settings

Builder = Callable[[Settings], list[Comparison]]

USUAL = ("crypto", "sync-dmt", "async-dmt", "pac")
WITH_BINARY = ("crypto", *PAPERS, "pac")

# What a file system might send for Filebench's varmail: small files, read as often as they are
# written, and a flush for every few.
MAIL: Options = {
    "rw": "randrw",
    "rwmixread": 50,
    "bssplit": "4k/40:16k/45:64k/15",
    "norandommap": 1,
    "iodepth": 16,
    "fsync": 16,
    **zipf(0.8),
}
# And for its oltp, whose reads the page cache takes: pages, and some large writes to a log.
OLTP: Options = {
    "rw": "randrw",
    "rwmixread": 1,
    "bssplit": "4k/60:8k/35:256k/5",
    "norandommap": 1,
    "iodepth": 32,
    "fsync": 1000,
    **zipf(1.2),
}
PHASES = {
    "zipf-2.5": zipf(2.5, 0.1),
    "uniform-a": zipf(0),
    "zipf-2": zipf(2.0, 0.7),
    "uniform-b": zipf(0),
    "zipf-3": zipf(3.0, 0.3),
}


def loads(points: Mapping[str, Options], names: Iterable[str], **params: Any) -> Builder:
    def build(settings: Settings) -> list[Comparison]:
        candidates = bdevs(names, settings.size_mib, **params)
        return [Comparison(point, cells(candidates, load)) for point, load in points.items()]

    return build


def varying(
    change: Callable[[float], Options], values: Iterable[float], names: Iterable[str] = USUAL
) -> Builder:
    return loads({f"{x:g}": {**PAPER, **change(x)} for x in values}, names, **slow_anchor())


def option(name: str, unit: str = "") -> Callable[[float], Options]:
    return lambda x: {name: f"{x:g}{unit}"}


def capacity(_: Settings) -> list[Comparison]:
    return [
        Comparison(f"{gib}", cells(sparse(WITH_BINARY, gib, 10, **slow_anchor()), PAPER))
        for gib in (1, 64, 1024, 4096)
    ]


def cache(_: Settings) -> list[Comparison]:
    return [
        Comparison(f"{x:g}", cells(sparse(USUAL, 100, x, **slow_anchor()), PAPER))
        for x in (0.1, 1, 10, 100)
    ]


def anchor_delay(settings: Settings) -> list[Comparison]:
    return [
        Comparison(f"{ms}", cells(bdevs(USUAL, settings.size_mib, **slow_anchor(ms)), PAPER))
        for ms in (0, 1, 5, 20)
    ]


def background_rate(settings: Settings) -> list[Comparison]:
    """With the paper's queue, since the rate applies only below the low watermark."""
    sync, paced = bdevs(["sync-dmt", "async-dmt"], settings.size_mib, **slow_anchor()).values()
    paced = paced.having(queue_size=1024, low_watermark=75)
    return [
        Comparison(
            f"{rate}",
            {
                "sync-dmt": Cell(sync, PAPER),
                "async-dmt": Cell(paced, PAPER, before=actions.set_options(update_rate=rate)),
            },
            "sync-dmt",
        )
        for rate in (10, 100, 1000, 100_000, 1_000_000)
    ]


def second_base(settings: Settings) -> list[Comparison]:
    def pair(name: str) -> Comparison:
        (one,) = bdevs([name], settings.size_mib, **slow_anchor()).values()
        both = {"one-base": one, "two-bases": replace(one, second_base=True)}
        return Comparison(name, cells(both, PAPER), "one-base")

    return [pair("async-dmt"), pair("pac")]


def sweep(name: str, title: str, axis: str, build: Builder) -> Section:
    return Section(name, title, build, ("aio",), 3, name, woven=True, axis=axis)


# With no ramp, a phase includes the time that a DMT takes to adapt.
MOVING = {phase: {**PAPER, **shape, "ramp_time": 0} for phase, shape in PHASES.items()}

# The first three have other volumes at each point: too many for one update thread to poll.
SWEEPS = [
    replace(sweep("capacity", "Capacity", "GiB", capacity), process="", woven=False, sparse=True),
    replace(sweep("cache", "Cache size, at 100 GiB", "% of the tree", cache),
            process="", woven=False, sparse=True),
    replace(sweep("delay", "Anchor delay", "ms", anchor_delay), process="", woven=False),
    sweep("rate", "Background rate", "Entries a second", background_rate),
    sweep("reads", "Read ratio", "Reads, %",
          varying(option("rwmixread"), (1, 50, 99), WITH_BINARY)),
    sweep("depth", "I/O depth", "Depth", varying(option("iodepth"), (1, 8, 32), WITH_BINARY)),
    sweep("jobs", "Jobs", "Jobs", varying(option("numjobs"), (1, 2, 4))),
    sweep("flush", "Flush period", "Writes between flushes",
          varying(option("fsync"), (10, 100, 1000, 10_000))),
    sweep("meta", "Metadata on a second bdev", "Volume", second_base),
    sweep("skew", "Skew", "Zipf's exponent; 0 is uniform",
          varying(zipf, (0, 1.5, 2, 2.5, 3), WITH_BINARY)),
    sweep("moving", "A moving hot set", "Phase",
          loads(MOVING, ("crypto", "sync-binary", "sync-dmt", "pac"))),
    sweep("size", "I/O size", "KiB", varying(option("bs", "k"), (4, 32, 128, 256))),
    sweep("apps", "A mail server and OLTP", "Load",
          loads({"mail": MAIL, "oltp": OLTP}, ("bare", *WITH_BINARY))),
]  # fmt: skip
