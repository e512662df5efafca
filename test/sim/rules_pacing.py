# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for pacing seals and writes."""

from rules import Rule

PAUSES = [
    Rule(
        "pause-is-no-delay",
        "a pause of the process does not count against the anchor",
        "swap.c",
        "pac_patience_look(&swap->patience, vol->now, 0);",
        "pac_patience_look(&swap->patience, vol->now, PAC_NEVER / 2);",
    ),
    Rule(
        "lease-is-awaited",
        "I/O waits for the store to confirm a lease that is over",
        "lease.c",
        "&& wait_goes_on(vol)",
        "&& false",
    ),
    Rule(
        "lease-wait-ends",
        "I/O does not wait for a lease for ever",
        "lease.c",
        "if (!lease->awaited) {",
        "if (true) {",
    ),
    Rule(
        "lease-defers-ops",
        "a read or a write that meets the lease's end is tried again",
        "lease.c",
        "if (op->msg.channel == NULL ||",
        "if (true ||",
    ),
]

PACING_RULES = PAUSES
