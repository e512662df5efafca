# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""What the papers report for each sweep.

Every value is stated in a paper's text or a table, or is derived from such values. None is read
off a plot. The papers' encryption-only disk stands as crypto, dm-verity as sync-binary, DMT as
sync-dmt, and PAC as async-dmt.
"""

from dataclasses import dataclass
from typing import Literal

from .plan import Section

PAPERS = """\
PAC is *Efficient Storage Integrity in Adversarial Settings*, and DMT is *Fast Integrity
Checking for Secure Cloud Storage*, both by Burke and others. They ran a Linux driver on NVMe disks.
A published value is **stated** in a paper's text or tables, or **derived** from stated ones or from
words such as "the same". None is read off a plot.
"""

# A candidate, and the one whose speed divides its own. With "", the figure is in MB/s.
Quantity = tuple[str, str]
ASYNC_GAIN = ("async-dmt", "sync-dmt")
ASYNC_SHARE = ("async-dmt", "crypto")
DMT_GAIN = ("sync-dmt", "sync-binary")
DMT_SHARE = ("sync-dmt", "crypto")
BINARY_SHARE = ("sync-binary", "crypto")


@dataclass(frozen=True)
class Claim:
    quantity: Quantity
    value: float
    # The sweep's points that it is about, with spaces between them; "" for all.
    points: str
    source: str
    kind: Literal["stated", "derived"] = "stated"
    relation: Literal["about", "over", "up to"] = "about"

    def covers(self, point: str) -> bool:
        return not self.points or point in self.points.split()


CLAIMS = {
    "capacity": [
        Claim(("sync-dmt", ""), 200, "", "PAC Fig. 12"),
        Claim(("async-dmt", ""), 500, "", "PAC Fig. 12"),
        Claim(ASYNC_GAIN, 2.5, "", "PAC Fig. 12"),
        Claim(DMT_SHARE, 0.33, "", "PAC Fig. 4"),
        Claim(DMT_GAIN, 2.2, "4096", "DMT Fig. 13", relation="up to"),
        Claim(BINARY_SHARE, 0.25, "4096", "DMT Fig. 13"),
    ],
    "cache": [Claim(ASYNC_GAIN, 2.5, "", "PAC Fig. 14")],
    "delay": [
        Claim(ASYNC_GAIN, 2.5, "5", "PAC Fig. 12"),
        Claim(ASYNC_SHARE, 0.85, "5", "PAC Fig. 11", relation="over"),
    ],
    "rate": [
        Claim(("sync-dmt", ""), 200, "", "PAC Fig. 10"),
        Claim(ASYNC_GAIN, 2.3, "1000", "PAC Fig. 10"),
        Claim(ASYNC_GAIN, 1, "1000000", "PAC Fig. 10", "derived"),
    ],
    "reads": [
        Claim(ASYNC_GAIN, 2.5, "1", "PAC Fig. 17"),
        Claim(ASYNC_GAIN, 1, "99", "PAC Fig. 17", "derived"),
        Claim(DMT_GAIN, 2, "1 50", "DMT Fig. 17", relation="up to"),
        Claim(DMT_GAIN, 1, "99", "DMT Fig. 17", "derived"),
    ],
    "depth": [
        Claim(ASYNC_GAIN, 2.5, "32", "PAC Fig. 17"),
        Claim(ASYNC_GAIN, 2.5, "1 8", "PAC Fig. 17", "derived"),
        Claim(DMT_GAIN, 2, "", "DMT Fig. 17", relation="up to"),
    ],
    "jobs": [Claim(ASYNC_GAIN, 2.5, "1", "PAC Fig. 17")],
    "flush": [
        Claim(ASYNC_GAIN, 1, "100", "PAC Fig. 11", "derived", "over"),
        Claim(ASYNC_GAIN, 2.5, "1000", "PAC Fig. 12"),
        Claim(ASYNC_GAIN, 2.8, "10000", "PAC Fig. 11", relation="up to"),
        Claim(ASYNC_SHARE, 0.85, "1000 10000", "PAC Fig. 11", relation="over"),
    ],
    "meta": [Claim(("two-bases", "one-base"), 1, "async-dmt", "PAC section 7.1", "derived")],
    "skew": [
        Claim(ASYNC_GAIN, 2, "1.5", "PAC Fig. 16"),
        Claim(ASYNC_GAIN, 2.5, "2.5", "PAC Fig. 16"),
        Claim(ASYNC_SHARE, 0.9, "2 2.5 3", "PAC Fig. 16", relation="over"),
        Claim(DMT_GAIN, 0.94, "0", "DMT Fig. 15"),
        Claim(DMT_GAIN, 2, "2.5 3", "DMT Fig. 15", relation="up to"),
    ],
    "moving": [
        Claim(DMT_GAIN, 1, "uniform-a uniform-b", "DMT Fig. 18", "derived"),
        Claim(DMT_GAIN, 2, "zipf-2.5 zipf-3", "DMT Figs. 15 and 18", "derived", "up to"),
    ],
    "size": [
        Claim(ASYNC_GAIN, 2.5, "32", "PAC Fig. 17"),
        Claim(ASYNC_GAIN, 5.5, "256", "PAC Fig. 17"),
        Claim(DMT_SHARE, 0.33, "32", "PAC Fig. 4"),
        Claim(DMT_SHARE, 0.2, "256", "PAC Fig. 4"),
    ],
    "apps": [
        Claim(("bare", ""), 318.8, "oltp", "DMT Table 2"),
        Claim(("sync-binary", ""), 151.9, "oltp", "DMT Table 2"),
        Claim(("sync-dmt", ""), 255.4, "oltp", "DMT Table 2"),
        Claim(DMT_GAIN, 1.7, "oltp", "DMT Table 2"),
        Claim(("sync-dmt", "bare"), 0.8, "oltp", "DMT Table 2", "derived"),
    ],
}


def claims(section: Section) -> list[Claim]:
    return CLAIMS.get(section.name, [])


def label(quantity: Quantity) -> str:
    return " ÷ ".join(quantity) if quantity[1] else f"{quantity[0]}, MB/s"
