# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""Results as PNG files: the targets' table, and each sweep beside the published values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure  # type: ignore
from matplotlib.lines import Line2D  # type: ignore

from . import published
from .plan import BASES, Section
from .results import Record, Spread, of_section, speed, spread
from .sweeps import SWEEPS
from .tables import BASE_TITLES, HEADLINE_TITLES, headline

COLOURS = {
    "bare": "#999999",
    "crypto": "#e69f00",
    "pac": "#0072b2",
    "sync-binary": "#cc79a7",
    "sync-dmt": "#d55e00",
    "async-dmt": "#009e73",
    "one-base": "#0072b2",
    "two-bases": "#009e73",
}
OTHER_COLOUR = "#56b4e9"
MARKERS = {"about": "D", "over": "^", "up to": "v"}
DPI = 110


def _bars(axes: Any, values: dict[float, Spread], **style: Any) -> Any:
    """Medians at their places, with whiskers for the range."""
    medians = [each.median for each in values.values()]
    below = [each.median - each.least for each in values.values()]
    above = [each.most - each.median for each in values.values()]
    axes.spines[["top", "right"]].set_visible(False)
    whiskers = {"ecolor": "#555555", "elinewidth": 0.8}
    return axes.bar(list(values), medians, yerr=[below, above], error_kw=whiskers, **style)


def _headline(found: dict[tuple[str, str], Record], path: Path) -> None:
    bases = [base for base in BASES if any(base == own for _, own in found)]
    figure = Figure(figsize=(max(6, 4.2 * len(bases)), 3.8), layout="constrained")
    panels = figure.subplots(1, len(bases), sharey=True, squeeze=False)[0]
    for axes, base in zip(panels, bases, strict=True):
        loads = [load for load in HEADLINE_TITLES if (load, base) in found]
        own = [found[load, base] for load in loads]
        ratios = {float(x): s for x, c in enumerate(own) if (s := spread(c, "pac", "ratio"))}
        bars = _bars(
            axes, ratios, width=0.6, color=COLOURS["pac"], label="bdev_pac, with its range"
        )
        axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
        goals = {x: g["value"] for x, c in enumerate(own) if (g := c["cells"]["pac"]["goal"])}
        ends = [x - 0.4 for x in goals], [x + 0.4 for x in goals]
        axes.hlines(list(goals.values()), *ends, "k", label="Target")
        axes.axhline(1, color=COLOURS["crypto"], linestyle="--", zorder=0, label="bdev_crypto")
        titles = [HEADLINE_TITLES[load] for load in loads]
        axes.set_xticks(list(ratios), ["\n".join(t.rsplit(" ", 1)) for t in titles], fontsize=8.5)
        axes.set_title(BASE_TITLES[base])
    panels[0].set_ylabel("Speed, as a ratio to bdev_crypto's")
    panels[-1].legend(*panels[0].get_legend_handles_labels(), **_beside(), frameon=False)
    figure.savefig(path, dpi=DPI)


def _beside() -> dict[str, Any]:
    return {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 8.5}


def _claim_style(claim: published.Claim) -> dict[str, Any]:
    face = "black" if claim.kind == "stated" else "white"
    return {"marker": MARKERS[claim.relation], "mfc": face, "mec": "black", "linestyle": "none"}


def _panel(
    axes: Any, section: Section, own: Sequence[Record], quantities: Sequence[published.Quantity]
) -> None:
    """A group of bars for each point, and the published values over them."""
    width = 0.8 / len(quantities)
    for number, quantity in enumerate(quantities):
        places = {x - 0.4 + (number + 0.5) * width: each for x, each in enumerate(own)}
        values = {x: found for x, each in places.items() if (found := speed(each, *quantity))}
        _bars(axes, values, width=width, color=COLOURS.get(quantity[0], OTHER_COLOUR))
        for claim in published.claims(section):
            for x, each in places.items():
                if claim.quantity == quantity and claim.covers(each["point"]):
                    axes.plot(x, claim.value, **_claim_style(claim))
    axes.set_xticks(range(len(own)), [each["point"] for each in own], fontsize=8)
    axes.set_xlabel(section.axis)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)


def _sweep(section: Section, own: Sequence[Record], path: Path) -> None:
    names = list(dict.fromkeys(name for each in own for name in each["cells"]))
    claims = [c for c in published.claims(section) if set(c.quantity) <= {*names, ""}]
    ratios = list(dict.fromkeys(claim.quantity for claim in claims if claim.quantity[1]))
    figure = Figure(figsize=(7 + 3.2 * min(2, len(ratios)), 3.8 if len(ratios) < 3 else 5.4))
    figure.set_layout_engine("constrained")
    figure.suptitle(f"{section.title}, on {BASE_TITLES[own[0]['base']]}")
    # The speeds are on the left, and the ratios beside them, two in a row.
    rows = [ratios[n : n + 2] for n in range(0, len(ratios), 2)] or [[]]
    columns = len(rows[0])
    grid = figure.add_gridspec(len(rows), 1 + columns, width_ratios=[3, *[2] * columns])
    axes = figure.add_subplot(grid[:, 0])
    _panel(axes, section, own, [(name, "") for name in names])
    axes.set_ylabel("MB/s")
    for number, quantity in enumerate(ratios):
        other = figure.add_subplot(grid[number // 2, 1 + number % 2])
        _panel(other, section, own, [quantity])
        other.axhline(1, color="#999999", linewidth=0.8, zorder=0)
        sources = dict.fromkeys(claim.source for claim in claims if claim.quantity == quantity)
        other.set_title(f"{published.label(quantity)}\n{', '.join(sources)}", fontsize=9)
    keys = {n: Line2D([], [], color=COLOURS.get(n, OTHER_COLOUR), linewidth=6) for n in names}
    for claim in claims:
        keys[f"Paper, {claim.kind}: {claim.relation}"] = Line2D([], [], **_claim_style(claim))
    figure.axes[columns].legend(keys.values(), keys, **_beside(), frameon=False)
    figure.savefig(path, dpi=DPI)


def draw(comparisons: Sequence[Record], folder: Path) -> None:
    if found := headline(comparisons):
        _headline(found, folder / "table.png")
    for section in SWEEPS:
        for base in BASES:
            if own := [each for each in of_section(comparisons, section) if each["base"] == base]:
                _sweep(section, own, folder / f"{section.name}-{base}.png")
