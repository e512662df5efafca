# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Results as Markdown."""

from collections.abc import Iterable, Sequence

from . import published
from .plan import BASES, Section
from .results import Record, Results, is_met, of_section, speed, spread
from .sections import TARGETS
from .selection import SECTIONS

BASE_TITLES = {"malloc": "malloc", "aio": "aio file", "nvme": "NVMe/TCP"}
LOAD_TITLES = {
    "paper": "The paper's load",
    "write-32k": "Uniform 32 KiB writes",
    "write-4k": "Uniform 4 KiB writes",
    "read-32k": "Uniform 32 KiB reads",
    "read-4k": "Uniform 4 KiB reads",
}
# Each figure's heading, its format, and whether its range is shown.
COLUMNS = {
    "mb_s": ("MB/s", ",.0f", True),
    "ratio": ("Ratio", ".2f", True),
    "mean_us": ("Mean, µs", ",.2f", True),
    "extra_us": ("More than the baseline, µs", ".2f", True),
    "p50_us": ("p50, µs", ",.1f", False),
    "p99_us": ("p99, µs", ",.1f", False),
    "p999_us": ("p99.9, µs", ",.1f", False),
    "cpu_all": ("CPU, ns/B", ".3f", False),
    "cpu_work": ("Work, ns/B", ".3f", False),
    "extra_percent": ("More bytes on the base, %", ".1f", False),
    "usable_percent": ("Usable, %", ".1f", False),
    "fragmentation_percent": ("Free space scattered, %", ".0f", False),
    "cache_misses_s": ("Cache misses a second", ",.0f", False),
    "rss_mib": ("Resident, MiB", ",.0f", False),
}
LEGEND = """\
`make bench` makes this page from `results.json`. A figure is the median of the rounds, with their
range in brackets. Ratios and differences are taken within each round. **CPU** is the time of all
of fio's threads, spinning included, and **Work** leaves out the update thread's idle polls.
"""


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (headings, *rows)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def figure_text(comparison: Record, name: str, figure: str) -> str:
    _, style, ranged = COLUMNS[figure]
    found = spread(comparison, name, figure)
    if not found or (name == comparison["baseline"] and figure in ("ratio", "extra_us")):
        return ""
    text = f"{found.median:{style}}"
    if ranged and found.least != found.most:
        text += f" ({found.least:{style}} to {found.most:{style}})"
    return text


def verdict(comparison: Record, name: str) -> str:
    if not (goal := comparison["cells"][name]["goal"]):
        return ""
    sign = "≥" if goal["bound"] == "least" else "≤"
    return f"{sign} {goal['value']:g}: {'met' if is_met(comparison, name) else '**missed**'}"


def section_table(section: Section, comparisons: Sequence[Record]) -> str:
    headings = ["Base", section.axis or "Load", "Candidate"]
    headings += [*(COLUMNS[figure][0] for figure in section.columns), "Target"]
    rows = [
        [BASE_TITLES[each["base"]], each["point"], name]
        + [figure_text(each, name, figure) for figure in section.columns]
        + [verdict(each, name)]
        for each in comparisons
        for name in each["cells"]
    ]
    # A column with nothing to tell is left out.
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    if all(row[1] == row[2] for row in rows):
        del columns[1]
    head, *body = zip(*columns, strict=True)
    return f"## {section.title} (`{section.name}`)\n\n{markdown(head, body)}"


def headline(comparisons: Sequence[Record]) -> dict[tuple[str, str], Record]:
    """The target table's comparisons, by load and base."""
    return {
        (each["point"], each["base"]): each
        for each in comparisons
        if each["section"] == "table" and "pac" in each["cells"]
    }


def headline_table(found: dict[tuple[str, str], Record]) -> str:
    def cell(each: Record | None) -> str:
        return f"{figure_text(each, 'pac', 'ratio')}, {verdict(each, 'pac')}" if each else ""

    rows = [[LOAD_TITLES[load], *(cell(found.get((load, b))) for b in BASES)] for load in TARGETS]
    table = markdown(["Load", *BASE_TITLES.values()], rows)
    return f"## bdev_pac's speed as a ratio to bdev_crypto's\n\n{table}"


def runs_table(results: Results) -> str:
    def row(name: str, run: Record) -> list[str]:
        sections = dict.fromkeys(c["section"] for c in results.comparisons if c["run"] == name)
        facts = (run[part].items() for part in ("hardware", "software", "method"))
        texts = ["; ".join(f"{key}: {value}" for key, value in part) for part in facts]
        return [name, run["commit"], ", ".join(sections), *texts]

    headings = ["Started", "Commit", "Sections", "Hardware", "Software", "Method"]
    return f"## Runs\n\n{markdown(headings, (row(*run) for run in results.runs.items()))}"


def published_table(section: Section, comparisons: Sequence[Record]) -> str:
    rows = []
    for claim in published.claims(section):
        style = ".2f" if claim.quantity[1] else ",.0f"
        for each in comparisons:
            if claim.covers(each["point"]) and (found := speed(each, *claim.quantity)):
                where = BASE_TITLES[each["base"]], each["point"], published.label(claim.quantity)
                theirs = f"{claim.relation} {claim.value:g}", f"{claim.source}, {claim.kind}"
                rows.append([*where, f"{found.median:{style}}", *theirs])
    headings = ["Base", section.axis, "Figure", "Measured", "Published", "Source"]
    return f"\n{markdown(headings, rows)}" if rows else ""


def section_tables(comparisons: Sequence[Record]) -> list[str]:
    return [
        section_table(section, own) + published_table(section, own)
        for section in SECTIONS
        if (own := of_section(comparisons, section))
    ]


def page(results: Results) -> str:
    parts = ["# Benchmark results\n", LEGEND]
    if any(each["section"] in published.CLAIMS for each in results.comparisons):
        parts.append(published.PAPERS)
    if found := headline(results.comparisons):
        parts.append(headline_table(found))
    return "\n".join([*parts, *section_tables(results.comparisons), runs_table(results)])
