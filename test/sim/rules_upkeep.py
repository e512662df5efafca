# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The rules of rekeys, growth, scrubs, leases, destroys, adoptions and repairs."""

from rules import Rule

AMEND = [
    Rule(
        "amend-bars-checkpoints",
        "no checkpoint names a header that is still being written",
        "checkpoint.c",
        "|| pac_amend_bars_checkpoint(&vol->amender)",
        "",
    ),
    Rule(
        "reencrypt-is-no-repeat",
        "reencrypt does not succeed while an earlier key unwraps the volume key",
        "rekey.c",
        "&& !(vol->header.reencrypting & PAC_REENCRYPTING_REKEYED)",
        "",
    ),
    Rule(
        "amend-empties-journal",
        "the journal is empty when the header changes",
        "amend.c",
        "pac_journal_staged(&vol->journal) == 0 &&",
        "",
    ),
    Rule(
        "amend-spare-copy-first",
        "the anchor's copy of the header stays until the seal",
        "amend.c",
        "copy_write(vol, 1);",
        "copy_write(vol, 1); copy_write(vol, 0);",
    ),
    Rule(
        "amend-copy-before-seal",
        "the new header is written before the seal's flush",
        "amend.c",
        "return !vol->amender.writing;",
        "return true;",
    ),
    Rule(
        "amend-replaces-both",
        "no copy of the header keeps the old key",
        "amend.c",
        "copy_write(vol, 0);",
        "",
    ),
    Rule(
        "amend-flushes",
        "a rekey ends when the old header is gone for good",
        "amend.c",
        "pac_disk_flush(vol);",
        "",
    ),
    Rule(
        "amend-waits-for-readers",
        "tables are exchanged under no reader",
        "amend.c",
        "return pac_lookups_have_ended(vol);",
        "return vol->tree.walking == 0;",
    ),
    Rule(
        "amend-gives-up",
        "an amendment does not wait for an overdue anchor",
        "amend.c",
        "if (pac_checkpoint_obstacle(vol) != NULL) {",
        "if (!pac_volume_updates(vol)) {",
    ),
    Rule(
        "open-mends-header",
        "an open leaves two whole headers",
        "open.c",
        "pac_front_mend(vol);",
        "",
    ),
    Rule(
        "grow-keeps-slots",
        "pages keep their slots under new numbers",
        "tree.c",
        "slots_renumber(&vol->maps[PAC_MAP_PAGES], &vol->layout.tree, shape);",
        "",
    ),
    Rule(
        "grow-rehashes-top",
        "the old top page is hashed for the new size",
        "tree.c",
        "pac_cache_settle(&tree->cache, frame, 0); pac_tree_touch(tree, frame);",
        "pac_cache_settle(&tree->cache, frame, 0);",
    ),
    Rule(
        "grow-roots-maps",
        "a taller map gets its new root",
        "map.c",
        "pac_bitset_add(&larger->dirty, ref.parent);",
        "",
    ),
    Rule(
        "old-key-redone",
        "no write is admitted under the previous key",
        "admit.c",
        "op->key_number != vol->keys->number",
        "false",
    ),
    Rule(
        "readers-follow-keys",
        "a reader takes up a new key",
        "read.c",
        "pac_cipher_follow(op->msg.channel->cipher, pac_load(&op->msg.channel->vol->keys));",
        "",
    ),
]

TASKS = [
    Rule(
        "wipe-waits-for-unmaps",
        "the wipe misses no place that is being unmapped",
        "unmap.c",
        "pac_reencrypt_wipes(&vol->reencryption) ||",
        "",
    ),
    Rule(
        "rewrite-reserves",
        "a rewrite does not overtake a client's write",
        "job.c",
        "job_post(vol, job, PAC_JOB_RESERVE, PAC_MSG_RESERVE); } else { job->task->progress",
        "job_look_up(vol, job, PAC_JOB_LOOKUP, piece); } else { job->task->progress",
    ),
    Rule(
        "rewrite-verifies",
        "a rewrite does not launder a forged block",
        "job.c",
        "if (rc != 0 || job->task->sweep->kind == PAC_SWEEP_VERIFY) {",
        "if (job->task->sweep->kind == PAC_SWEEP_VERIFY) {",
    ),
    Rule(
        "rewrite-names-data",
        "a rewrite that failed is not journaled",
        "job.c",
        "if (job->transfer_failed != 0) {",
        "if (false) {",
    ),
    Rule(
        "scrub-rechecks",
        "a scrub takes no reused place for damage",
        "job.c",
        "memcmp(&op->entries[i], &job->suspect_entries[i], sizeof(op->entries[i])) == 0",
        "true",
    ),
    Rule(
        "scrub-lists",
        "a scrub lists a bad block",
        "job.c",
        "blocks_give_up(job, 1ULL << i);",
        "",
    ),
    Rule(
        "audit-sees-writes",
        "an audit takes no rewritten page for damage",
        "audit.c",
        "frame->stamp == check->stamp &&",
        "",
    ),
    Rule(
        "bad-blocks-keep-key",
        "the previous key stays while a block needs it",
        "reencrypt.c",
        "|| task->progress.bad_blocks > 0 ||",
        "||",
    ),
    Rule(
        "wipe-after-checkpoint",
        "the old places are free before the wipe",
        "reencrypt.c",
        "vol->anchored.checkpoint.cut.seq < reencryption->target ||",
        "",
    ),
    Rule(
        "wipe-recalls",
        "the wipe reaches the places in stocks",
        "job.c",
        "pac_grant_recall_all(vol);",
        "",
    ),
]

LIFE = [
    Rule(
        "lease-stops-data",
        "no data is written without a lease",
        "write.c",
        "|| !pac_lease_holds(ch->vol)",
        "",
    ),
    Rule(
        "lease-stops-metadata",
        "no metadata is written without a lease",
        "disk.c",
        "!pac_lease_holds(vol)",
        "false",
    ),
    Rule(
        "lease-stops-reads",
        "nothing is read under a lease that is lost",
        "read.c",
        "|| !pac_lease_holds(vol)",
        "",
    ),
    Rule(
        "destroy-marks-first",
        "a half-wiped volume is known to be destroyed",
        "destroy.c",
        "next.state = PAC_SEAL_DESTROYING;",
        "",
    ),
    Rule(
        "destroy-flushes",
        "the record goes after the headers",
        "destroy.c",
        "pac_disk_flush(vol);",
        "",
    ),
    Rule(
        "adopt-flushes",
        "an adopted state is durable before the anchor names it",
        "open.c",
        "pac_disk_flush(vol);",
        "",
    ),
    Rule(
        "repair-marks-lost",
        "a block that was given up never reads as zeroes",
        "repair.c",
        "leaf_give_up(vol, leaf);",
        "",
    ),
    Rule(
        "repair-keeps-places",
        "a repair frees no place that is in use",
        "repair.c",
        "pac_map_toggle(&vol->maps[PAC_MAP_PLACES], place - vol->layout.first_place);",
        "",
    ),
]

UPKEEP_RULES = AMEND + TASKS + LIFE
