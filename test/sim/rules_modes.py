# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The rules that the trees, the ciphers, the modes and live tuning add to those in rules.py."""

from rules import Rule

SYNC = [
    Rule(
        "sync-waits",
        "a sync write waits for the tree",
        "journal.c",
        "if (!root_lags(vol)) {",
        "if (true) {",
    ),
    Rule(
        "sync-keeps-waiting",
        "a sync write waits for as long as the tree lags",
        "journal.c",
        "if (root_lags(vol) && !vol->swap.overdue) {",
        "if (false) {",
    ),
    Rule(
        "sync-rehashes",
        "a sync update hashes its path to the root",
        "drain.c",
        "pac_tree_rehash(vol, leaf);",
        "",
    ),
    Rule(
        "sync-rehash-after-splay",
        "a sync update hashes after it has splayed",
        "drain.c",
        "if (vol->opts.update_mode == PAC_UPDATE_SYNC) { pac_tree_rehash",
        "if (vol->opts.update_mode == PAC_UPDATE_SYNC && !sampled) { pac_tree_rehash",
    ),
    Rule(
        "sync-drains-at-once",
        "the drain does not rest in sync mode",
        "drain.c",
        "vol->opts.update_mode == PAC_UPDATE_SYNC ||",
        "",
    ),
    Rule(
        "sync-spares-stuck-tree",
        "a tree that cannot be updated holds up no write",
        "journal.c",
        "> 0 && pac_volume_updates(vol) &&",
        "> 0 &&",
    ),
    Rule(
        "sync-spares-overdue",
        "a sync write does not wait for an overdue anchor",
        "journal.c",
        "&& !vol->swap.overdue",
        "",
    ),
]

TREES = [
    Rule(
        "no-splay-when-frozen",
        "no read splays while a checkpoint is written",
        "drain.c",
        "return drain_generation(vol) >= 0 &&",
        "return",
    ),
    Rule(
        "splay-needs-room",
        "a splay leaves clean frames for the walks",
        "drain.c",
        "pac_tree_can_change(vol, __builtin_popcountll(vol->drain.fetching) + 1)",
        "true",
    ),
    Rule(
        "splay-dirties",
        "a reshaped page is written",
        "tree.c",
        "pac_tree_touch(&vol->tree, frame->parent); vol->tree.reshaped",
        "vol->tree.reshaped",
    ),
    Rule(
        "change-makes-stale",
        "a changed page is hashed again",
        "tree.c",
        "frame->changed = frame->stale = true;",
        "frame->changed = true; frame->stale |= !frame->dirty;",
    ),
    Rule(
        "child-makes-stale",
        "a branch learns that a child has changed",
        "tree.c",
        "vol->tree.kind->child_changed(",
        "if (vol->tree.kind->warm) vol->tree.kind->child_changed(",
    ),
    Rule(
        "rotation-makes-stale",
        "a rotation has its nodes hashed again",
        "branch_dmt.c",
        "attach(shape, node, !side, parent); refresh(shape, parent);",
        "attach(shape, node, !side, parent); uint64_t stale = shape->stale;refresh(shape, "
        "parent); shape->stale = stale;",
    ),
    Rule(
        "ranges-are-hashed",
        "a DMT node's hash fixes its children's positions",
        "branch_dmt.c",
        "input->ranges[side][0] = edge_of(shape, id, 0); input->ranges[side][1] = "
        "edge_of(shape, id, 1);",
        "",
    ),
    Rule(
        "malformed-is-refused",
        "a branch that does not decode is refused",
        "load.c",
        "|| !pac_frame_decode(vol, frame)",
        "|| (pac_frame_decode(vol, frame), false)",
    ),
    Rule(
        "dmt-grows-no-list",
        "a DMT's height is bounded, whatever the order of writes",
        "branch_dmt.c",
        "return 2 * log2_up(branch->width); }",
        "return WIDTH; }\n#define log2_up(value) 0\n",
    ),
    Rule(
        "prefetch-slot-once",
        "a prefetch does not reuse a fetch in flight",
        "lookup.c",
        "!(vol->prefetching >> i & 1) &&",
        "",
    ),
]

CIPHERS = [
    Rule(
        "verify-mac",
        "with no cipher, a block's tag is still checked",
        "keys.c",
        "good = pac_gcm_tags_equal(tag, entry->tag);",
        "good = true;",
    ),
    Rule(
        "mac-nonces",
        "with no cipher, nonces still do not repeat",
        "keys.c",
        "pac_iov_gather(src, dst, PAC_BLOCK_SIZE);",
        "pac_iov_gather(src, dst, PAC_BLOCK_SIZE); entry->nonce[0] &= ~1;",
    ),
]

UNMAP = [
    Rule(
        "unmap-only-free",
        "a discarded place that is in use again is not unmapped",
        "space.c",
        "} while (!place_is_free(space, place));",
        "} while (false);",
    ),
    Rule(
        "unmap-free-neighbours",
        "an unmap spreads only over free places",
        "space.c",
        "!= 0 && place_is_free(space, place - 1)",
        "!= 0 && (place_is_free(space, place - 1) || (place > space->first_place && place == "
        "space->first_place + index))",
    ),
    Rule(
        "unmap-after-seal",
        "a discarded place is unmapped only once that is sealed",
        "space.c",
        "if (seq <= space->sealed_seq) {",
        "if (seq <= space->sealed_seq || discarded) {",
    ),
    Rule(
        "unmap-withholds",
        "places are withheld from writes until their unmap ends",
        "unmap.c",
        "unmapper->io.done = unmap_done;",
        "unmapper->io.done = ({ void done(struct pac_disk_io *io, int status) "
        "{io->vol->unmapper.count = 0; } done; });pac_space_give_back(&vol->space, "
        "unmapper->places, unmapper->count);",
    ),
    Rule(
        "unmap-quarantine",
        "a failed unmap's places wait for a reset",
        "unmap.c",
        "pac_space_quarantine(",
        "pac_space_give_back(",
    ),
]

TUNE = [
    Rule(
        "resize-waits-for-readers",
        "a resize waits for the lookups under way",
        "lookup.c",
        "if (__atomic_load_n(&ch->looking, __ATOMIC_SEQ_CST)) {",
        "if (false) {",
    ),
    Rule(
        "resize-waits-for-walks",
        "a resize waits for the walks under way",
        "lookup.c",
        "return vol->tree.walking == 0;",
        "return true;",
    ),
    Rule(
        "resize-waits-for-pages",
        "a resize waits until no page is dirty",
        "tune.c",
        "return pac_tree_save(vol);",
        "return PAC_STEP_DONE;",
    ),
    Rule(
        "resize-waits-for-pending",
        "a resize waits for the pending entries",
        "tune.c",
        "|| pac_pending_count(&vol->pending) > 0",
        "",
    ),
    Rule(
        "resize-waits-for-staged",
        "a resize waits for the records in flight",
        "tune.c",
        "pac_journal_staged(&vol->journal) > 0 ||",
        "",
    ),
    Rule(
        "resize-holds-writes",
        "no change is admitted during a resize",
        "admit.c",
        "|| pac_volume_holds_changes(vol)",
        "",
    ),
    Rule(
        "resize-holds-splays",
        "no read splays during a resize",
        "drain.c",
        "!pac_volume_holds_changes(vol) &&",
        "",
    ),
    Rule(
        "resize-drains",
        "the drain does not rest during a resize",
        "drain.c",
        "|| pac_tune_resizing(&vol->tuner)",
        "",
    ),
    Rule(
        "resize-keeps-root-state",
        "the root's shape moves to the new cache with it",
        "tree.c",
        "pac_cache_state(&old, tree->top), old.state_size);",
        "pac_cache_state(&old, tree->top), 0);",
    ),
    Rule(
        "resize-gives-up",
        "a resize fails when the tree cannot be written",
        "tune.c",
        "if (tuning_obstructed(vol)) {",
        "if (false) {",
    ),
    Rule(
        "tuning-is-checked",
        "a bad value changes nothing",
        "tune.c",
        "pac_tuning_check(tuning, vol->header.tree, &tuner->err) == 0",
        "(vol->opts.tuning.update_rate = tuning->update_rate, !pac_tuning_check(tuning, "
        "vol->header.tree, &tuner->err))",
    ),
    Rule(
        "stock-swap",
        "a reactor takes places by a compare-and-swap",
        "write.c",
        '#include "engine/volume.h"',
        '#include "engine/shared.h"\n'
        "#undef pac_exchange\n"
        "#define pac_exchange(ptr, expected, value) (*(ptr) = (value), true)\n"
        '#include "engine/volume.h"',
    ),
]

MODE_RULES = SYNC + TREES + CIPHERS + UNMAP + TUNE
