# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What the command line asks for, shared out among fio processes."""

from argparse import Namespace
from collections.abc import Container
from dataclasses import replace

from .hard import HARD
from .plan import Batch, BenchError, Comparison, Section, Session, Settings
from .sections import EXTRA, MAIN
from .sweeps import SWEEPS

SECTIONS = [*MAIN, *SWEEPS, *EXTRA]
QUICK_ROUNDS = 3
# Even in a quick run, since they have targets on several.
ON_EVERY_BASE = ("table", "update")


def _named(*names: str) -> list[Section]:
    return [section for section in SECTIONS if section.name in names]


GROUPS = {
    "targets": _named(
        "table",
        "update",
        "latency",
        "cold",
        "aged",
        "compact",
        "async",
        "barrier",
        "scale",
        "space",
    ),
    "hard": HARD,
    "main": MAIN,
    "sweeps": SWEEPS,
}


def _check_names(args: Namespace) -> None:
    every = [c for s in args.sections for c in s.comparisons(Settings(s.bases[0], args.size_mib))]
    for flag, wanted, known in (
        ("--load", args.load, dict.fromkeys(each.point for each in every)),
        ("--candidate", args.candidate, dict.fromkeys(name for c in every for name in c.cells)),
    ):
        if unknown := [name for name in wanted or [] if name not in known]:
            raise BenchError(f"no {flag} {unknown[0]!r} here; choose from {', '.join(known)}")


def _comparisons(section: Section, base: str, args: Namespace) -> list[Comparison]:
    found = []
    for place, each in enumerate(section.comparisons(Settings(base, args.size_mib))):
        names = [name for name in each.cells if name in (args.candidate or each.cells)]
        if not names or each.point not in (args.load or [each.point]):
            continue
        cells = {n: cell for n, cell in each.cells.items() if n in (*names, each.baseline)}
        if args.set and (pac := cells.get("pac")):
            cells["pac-set"] = replace(pac, bdev=pac.bdev.having(**dict(args.set)), goal=None)
        found.append(replace(each, cells=cells, place=place))
    return found


def _bases(section: Section, args: Namespace) -> tuple[str, ...]:
    if args.base and not section.sparse:
        return tuple(dict.fromkeys(args.base))
    return section.bases[:1] if args.quick and section.name not in ON_EVERY_BASE else section.bases


def sessions(args: Namespace, done: Container[tuple[str, str, str]]) -> list[Session]:
    """done holds the section, the base and the point of each comparison to leave out."""
    _check_names(args)
    found: dict[object, Session] = {}
    for section in args.sections:
        rounds = args.rounds or min(section.rounds, QUICK_ROUNDS if args.quick else section.rounds)
        for base in _bases(section, args):
            every = _comparisons(section, base, args)
            every = [each for each in every if (section.name, base, each.point) not in done]
            for group in [every] if section.woven and every else [[each] for each in every]:
                key = (base, section.process or len(found))
                session = found.setdefault(key, Session(base, [], section.reactors))
                session.batches.append(Batch(section, group, rounds))
    return list(found.values())
