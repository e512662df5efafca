# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Results as Markdown."""

from collections.abc import Iterable, Sequence

from . import published
from .plan import BASES, Section
from .results import Record, Results, is_met, of_section, speed, spread
from .selection import SECTIONS

Row = dict[str, str]

REFERENCES = {"bare": "Bare", "crypto": "`bdev_crypto`"}
BASE_TITLES = {"ssd": "SSD model", "malloc": "malloc", "aio": "aio file", "nvme": "NVMe/TCP"}
# The loads of the table section, in the order in which they are shown.
HEADLINE_TITLES = {
    "paper": "The paper's load",
    "write-32k": "32 KiB writes",
    "write-4k": "4 KiB writes",
    "read-32k": "32 KiB reads",
    "read-4k": "4 KiB reads",
}
LOAD_TITLES = {
    **HEADLINE_TITLES,
    "write-4k-flush": "4 KiB writes, each flushed",
    "write-4k-depth-1": "4 KiB writes at depth 1",
    "write-4k-depth-1-flush": "4 KiB writes at depth 1, each flushed",
    "write-4k-cold": "4 KiB writes, cold",
    "read-4k-cold": "4 KiB reads, cold",
    "write-32k-idle": "32 KiB writes, after idle time",
    "sequential-128k": "Sequential, 128 KiB",
    "paper-32k": "The paper's load",
    "paper-256k": "The paper's load at 256 KiB",
    "1-tib-disk": "None, on a 1 TiB disk",
}
# Each figure's heading, its format, and whether its range is shown.
COLUMNS = {
    "mb_s": ("MB/s", ",.0f", True),
    "ratio": ("Ratio", ".2f", True),
    "period_us": ("Time for each I/O, µs", ",.1f", False),
    "extra_us": ("Difference, µs", ".2f", True),
    "update_us": ("Update thread, µs a write", ".2f", True),
    "p50_us": ("p50, µs", ",.1f", False),
    "p99_us": ("p99, µs", ",.1f", False),
    "p999_us": ("p99.9, µs", ",.1f", False),
    "cpu_work": ("Work, ns/B", ".2f", False),
    "extra_percent": ("More bytes on the base, %", ".1f", False),
    "usable_percent": ("Usable, %", ".1f", False),
    "fragmentation_percent": ("Free space scattered, %", ".0f", False),
    "seals_s": ("Seals a second", ",.0f", False),
    "misses_per_io": ("Cache misses an I/O", ".2f", False),
    "compacted_blocks": ("Blocks compacted", ",.0f", False),
    "bytes_per_byte": ("Bytes for each client byte", ".2f", False),
    "rss_mib": ("Resident, MiB", ",.0f", False),
}
LEGEND = """\
`make bench` makes this page from `results.json`. A figure is the median of the rounds, with their
range in brackets. Ratios and differences are taken within each round. A pair of figures gives
`bdev_crypto` first and `bdev_pac` second. **Work** is the CPU time of all of fio's threads, without
the update thread's idle polls.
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


def _place(section: Section, comparison: Record) -> Row:
    point: str = comparison["point"]
    title = point if section.axis else LOAD_TITLES.get(point, point)
    return {"Base": BASE_TITLES[comparison["base"]], section.axis or "Load": title}


def _plain_row(section: Section, comparison: Record, name: str) -> Row:
    return {COLUMNS[f][0]: figure_text(comparison, name, f) for f in section.columns}


def _paired_row(section: Section, comparison: Record, name: str) -> Row:
    """A volume's figures, with those of the bdevs that it is set beside."""
    row = {}
    for figure in section.columns:
        if figure == "mb_s":
            for each, title in (*REFERENCES.items(), (name, "`bdev_pac`")):
                found = spread(comparison, each, figure)
                row[f"{title}, MB/s"] = f"{found.median:,.0f}" if found else ""
        else:
            texts = (figure_text(comparison, each, figure) for each in ("crypto", name))
            row[COLUMNS[figure][0]] = " / ".join(filter(None, texts))
    return row


def section_table(section: Section, comparisons: Sequence[Record]) -> str:
    paired = not section.axis and all(
        each["baseline"] == "crypto" and set(each["cells"]) - set(REFERENCES)
        for each in comparisons
    )
    figures = _paired_row if paired else _plain_row
    shown = [(c, n) for c in comparisons for n in c["cells"] if not (paired and n in REFERENCES)]
    named = any(name not in ("pac", each["point"]) for each, name in shown)
    rows = [
        _place(section, each)
        | {"Candidate": f"`{name}`" if named else ""}
        | figures(section, each, name)
        | {"Target": verdict(each, name)}
        for each, name in shown
    ]
    # A column with nothing to tell is left out.
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    table = markdown(headings, ([row[heading] for heading in headings] for row in rows))
    return f"## {section.title} (`{section.name}`)\n\n{table}"


def targets_table(comparisons: Sequence[Record]) -> str:
    rows = []
    for section in SECTIONS:
        for each in of_section(comparisons, section):
            for name, cell in each["cells"].items():
                if goal := cell["goal"]:
                    where = f"`{section.name}`", *_place(section, each).values()
                    figure = COLUMNS[goal["figure"]][0], figure_text(each, name, goal["figure"])
                    rows.append([*where, *figure, verdict(each, name)])
    headings = ["Section", "Base", "Load", "Figure", "Measured", "Target"]
    return f"## Targets\n\n{markdown(headings, rows)}" if rows else ""


def headline(comparisons: Sequence[Record]) -> dict[tuple[str, str], Record]:
    """The target table's comparisons, by load and base."""
    return {
        (each["point"], each["base"]): each
        for each in comparisons
        if each["section"] == "table" and "pac" in each["cells"]
    }


def headline_table(found: dict[tuple[str, str], Record]) -> str:
    def cell(each: Record | None) -> str:
        return figure_text(each, "pac", "ratio") if each else ""

    rows = [
        [title, *(cell(found.get((load, base))) for base in BASES)]
        for load, title in HEADLINE_TITLES.items()
    ]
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
    if targets := targets_table(results.comparisons):
        parts.append(targets)
    return "\n".join([*parts, *section_tables(results.comparisons), runs_table(results)])
