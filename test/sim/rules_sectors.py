# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.

"""The rules for surviving a bad sector."""

from rules import Rule

SECTOR_RULES: list[Rule] = [
    Rule(
        "rebuild-is-verified",
        "a rebuilt branch counts only with its trusted hash",
        "rebuild.c",
        "(expected == NULL || pac_hash_equal(&hash, expected))",
        "true",
    ),
    Rule(
        "branches-are-rebuilt",
        "a bad branch costs nothing",
        "load.c",
        "frame->level > 0 && !pac_volume_may_be_taken(vol)",
        "false",
    ),
    Rule(
        "outlines-are-kept",
        "format 2 keeps a copy of a DMT branch's shape",
        "rebuild.c",
        "kept ?: &draft->hint",
        "&draft->hint",
    ),
    Rule(
        "remap-is-verified",
        "a map is not rebuilt from a tree that is damaged",
        "remap.c",
        "if (page_is_whole(vol, map, page)) {",
        "if (true) {",
    ),
    Rule(
        "remap-finds-slots",
        "a lost page of the page map is found in the slots",
        "load.c",
        "|| pac_map_has_lost(slots, frame->page)",
        "",
    ),
    Rule(
        "label-needs-no-operator",
        "data that verifies stands in for a bad label",
        "label.c",
        "proof->proven |= rc == 0;",
        "",
    ),
    Rule(
        "parked-are-found",
        "a read finds a parked entry",
        "lookup.c",
        "rest != 0 && pac_load(&vol->parking.table.occupied)",
        "false",
    ),
    Rule(
        "parked-are-carried",
        "a checkpoint puts parked entries into the journal again",
        "parking.c",
        "piece_append(vol, &record, leaf * PAC_LEAF_ENTRIES + offset);",
        "",
    ),
    Rule(
        "carry-spares-published",
        "a carried entry undoes no published write",
        "parking.c",
        "mask = pac_pending_read(&vol->pending, block, mask, newer, &unknown) &",
        "mask = mask &",
    ),
    Rule(
        "carry-spares-staged",
        "a carried entry undoes no write that is on its way",
        "parking.c",
        "& ~pac_journal_staged_blocks(&vol->journal, block, PIECE_BLOCKS)",
        "",
    ),
    Rule(
        "carry-is-sealed",
        "a checkpoint's seal covers what it has carried",
        "parking.c",
        ">= journal->carried",
        ">= 0",
    ),
    Rule(
        "parked-keep-places",
        "an open frees no place of a parked entry",
        "open.c",
        "pac_parking_withhold_places(vol);",
        "",
    ),
    Rule(
        "parked-reach-leaf",
        "a leaf that heals gets its parked entries",
        "drain.c",
        "nodes_apply(vol, page, parked, parked_count);",
        "",
    ),
    Rule(
        "shared-places-move",
        "no block shares its place with an entry of a bad leaf",
        "relocate.c",
        "if (place_is_shared(vol, block, &change->entries[i]) &&",
        "if (false &&",
    ),
    Rule(
        "hole-needs-consent",
        "a missing sealed record refuses the open",
        "holes.c",
        "!vol->opts.accept_rollback && vol->opts.adopt == PAC_ADOPT_NONE",
        "false",
    ),
    Rule(
        "hole-keeps-later-records",
        "a repair keeps the records behind a hole",
        "holes.c",
        "linked = record_is_genuine(vol, index) &&",
        "linked = false &&",
    ),
    Rule(
        "witnessed-records-stay",
        "a read error drops no write that is known to have completed",
        "replay.c",
        "chain_end_check(vol);",
        "",
    ),
    Rule(
        "timed-checkpoint",
        "a change does not stay in the journal alone",
        "checkpoint.c",
        "|| timer_is_due(vol)",
        "",
    ),
    Rule(
        "header-is-refreshed",
        "an amendment relies on no copy of the header that may be bad",
        "amend.c",
        "copy_write(vol, 0, &vol->header);",
        "",
    ),
]
