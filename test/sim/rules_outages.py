# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for riding out an outage."""

from rules import Rule

OUTAGE_RULES = [
    Rule(
        "outage-write-waits",
        "a failed write of metadata waits for the base",
        "outage.c",
        "if (outage->patience.left > 0) { return false; }",
        "if (false) { return false; }",
    ),
    Rule(
        "outage-client-waits",
        "a client's failed I/O waits for the base",
        "outage.c",
        "op->strikes = was_down ? 0 : op->strikes + 1;",
        "op->strikes = OP_STRIKES;",
    ),
    Rule(
        "outage-is-no-sector",
        "a base that answers nothing has no bad sector",
        "outage.c",
        "probe->down = status != 0;",
        "probe->down = false;",
    ),
    Rule(
        "outage-fresh-places",
        "a failed write's places are not used for its next try",
        "outage.c",
        "op->has_places = false; pac_space_quarantine(&vol->space, op->places, op->count);",
        "",
    ),
    Rule(
        "outage-skips-pause",
        "a pause of the process is no outage",
        "outage.c",
        "pac_patience_look(&outage->patience, PAC_MAX(vol->now, outage->patience.looked), 0);",
        "pac_patience_look(&outage->patience, PAC_MAX(vol->now, outage->patience.looked), "
        "PAC_NEVER / 2);",
    ),
    Rule(
        "outage-fails-writes",
        "an overdue outage fails the writes that wait for the journal",
        "journal.c",
        "|| vol->outage.overdue",
        "",
    ),
    Rule(
        "outage-fails-ops",
        "an overdue outage fails the I/O that waits for a probe",
        "outage.c",
        "(vol->outage.overdue || vol->outage.given_up) &&",
        "vol->outage.given_up &&",
    ),
    Rule(
        "outage-ends-close",
        "a close gives up on the base",
        "outage.c",
        "if (outage->hurried && (a_base",
        "if (outage->hurried && vol->phase == PAC_PHASE_OPEN && (a_base",
    ),
    Rule(
        "outage-ends",
        "a volume comes back after an overdue outage",
        "outage.c",
        "overdue_set(vol, false);",
        "",
    ),
    Rule(
        "outage-repeats-reset",
        "a failed reset is repeated",
        "outage.c",
        "if (outage->reset_owed[dev]) { pac_disk_reset(vol, dev); }",
        "",
    ),
    Rule(
        "outage-frees-places",
        "the places of failed writes come back after an outage",
        "outage.c",
        "pac_volume_fence_strays(vol);",
        "",
    ),
    Rule(
        "outage-is-no-loss",
        "a rewrite's read outlasts an outage",
        "outage.c",
        "io->patient && !for_good",
        "false",
    ),
    Rule(
        "outage-spares-job",
        "a job takes no leaf for bad in an outage",
        "job.c",
        "|| (job->op.msg.status == -EIO && vol->outage.on)",
        "",
    ),
    Rule(
        "outage-is-a-reset",
        "a base that was away has to show that it has kept the unsealed writes",
        "outage.c",
        "if (probe->down != was_down) {",
        "if (false) {",
    ),
    Rule(
        "outage-holds-flush",
        "no flush is good while a base is away",
        "flush.c",
        '#include "engine/volume.h"',
        '#include "engine/volume.h"\n#define pac_outage_base_is_away(outage) false',
    ),
    Rule(
        "falter-is-a-reset",
        "an outage that ends before it is probed counts too",
        "flush.c",
        "pac_store(&vol->shared.faltered, true);",
        "",
    ),
    Rule(
        "reopen-fences-strays",
        "an open in the same process waits for the last one's failed writes",
        "open.c",
        "pac_volume_fence_strays(vol);",
        "",
    ),
    Rule(
        "full-base-opens",
        "a volume opens on a full base",
        "open.c",
        "vol->opening->state >= PAC_OPEN_COMMIT &&",
        "false &&",
    ),
    Rule(
        "full-base-new-epoch",
        "an open that ends late still starts a new epoch",
        "open.c",
        "if (vol->stats.checkpoints == 0 || !vol->space.started) {",
        "if (!vol->space.started) {",
    ),
    Rule(
        "full-base-frees-late",
        "an open unmaps no place before its drain is done",
        "open.c",
        "vol->checkpointer.state == PAC_CHECKPOINT_DRAIN ||",
        "",
    ),
    Rule(
        "reserve-gives-back",
        "the reserve's places stay free",
        "reserve.c",
        "pac_space_give_back(&vol->space, reserve->places, reserve->count);",
        "pac_space_use(&vol->space, reserve->count);",
    ),
]
