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
    Rule(
        "lease-wait-stands-still",
        "a volume does no work while it waits for its lease",
        "volume.c",
        "if (vol->lease.awaited) {",
        "if (false) {",
    ),
]

DISCARDS = [
    Rule(
        "discard-limit-seals",
        "a discard that has replaced too many places gets its seal",
        "admit.c",
        "(discards_are_at_limit(vol) && vol->space.unswept == 0)",
        "false",
    ),
    Rule(
        "discard-times-out",
        "a large discard does not wait for an overdue anchor",
        "admit.c",
        "return queue_wait(vol, &admission->zeroings);",
        "return false;",
    ),
    Rule(
        "discard-is-refused",
        "a large discard fails on a volume that takes no changes",
        "admit.c",
        "pac_ops_fail(vol, &admission->zeroings, refusal)",
        "false",
    ),
    Rule(
        "staged-is-unsealed",
        "writes that are not yet published count as unsealed after a seal",
        "seal.c",
        "written - PAC_MIN(written, pac_journal_staged(&vol->journal))",
        "written",
    ),
]

THIN_BASES = [
    Rule(
        "ceiling",
        "no more places are taken than the live blocks and the allowance",
        "ceiling.c",
        "most - PAC_MIN(places_taken(vol), most)",
        "UINT64_MAX",
    ),
    Rule(
        "runs-beneath-ceiling",
        "a large write takes single places before it passes the ceiling",
        "ceiling.c",
        "&& run_is_low(vol)",
        "",
    ),
    Rule(
        "seal-claims-places",
        "a place in a leaf is not reused early once a seal has begun",
        "seal.c",
        "pac_reuse_seal_begun(&vol->granter.reuse);",
        "",
    ),
    Rule(
        "reuse-tells-flusher",
        "a leaf's place that was reused is not taken for a lost write",
        "reuse.c",
        "pac_flush_note_freed(&vol->disk.flusher, place);",
        "",
    ),
]

PACING_RULES = PAUSES + DISCARDS + THIN_BASES
