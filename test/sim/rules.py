# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The rules that the promises rest on, each with the code that keeps it and what breaks it."""

from typing import NamedTuple


class Rule(NamedTuple):
    name: str
    says: str
    file: str
    # Must occur exactly once in the file. White space does not count.
    code: str
    mutation: str


WRITE = [
    Rule(
        "journal-names-data",
        "a failed data write is not journaled",
        "write.c",
        "if (op->run_failed) {",
        "if (false) {",
    ),
    Rule(
        "commit-after-data",
        "a write waits for every run of its data",
        "channel.c",
        "if (status != 0) { op->run_failed = true;",
        "op->run_failed = false; if (status != 0) { op->run_failed = true;",
    ),
    Rule(
        "publish-after-record",
        "a write completes after its record is written",
        "journal.c",
        "write_back ? journal->closed.seq : journal->written",
        "journal->closed.seq",
    ),
    Rule(
        "records-in-order",
        "a record counts once all before it are written",
        "journal.c",
        "&& group_of(journal, journal->written + 1)->written",
        "&& group_of(journal, journal->submitted)->written",
    ),
    Rule(
        "ring-after-checkpoint",
        "a journal block is reused after a checkpoint",
        "journal.c",
        "seq - vol->anchored.checkpoint.cut.seq >",
        "seq - vol->anchored.sealed.seq >",
    ),
    Rule(
        "small-write-whole",
        "a write of up to 128 KiB is one change",
        "channel.c",
        "if (io->length <= PAC_ATOMIC_BYTES) {",
        "if (io->length <= PAC_BLOCK_SIZE || (io->type == PAC_IO_ZERO && io->length <= 131072)) {",
    ),
    Rule(
        "small-zero-whole",
        "a write of up to 128 KiB of zeroes is one change",
        "admit.c",
        "count = PAC_MIN(op->count, ZERO_PIECE_BLOCKS);",
        "count = PAC_MIN(op->count, 8);",
    ),
    Rule(
        "conditional-write",
        "a partial write is redone if its block changed",
        "admit.c",
        "|| write_is_stale(admission, op)",
        "",
    ),
    Rule(
        "seen-before-lookup",
        "a partial write notes the time before its lookup",
        "write.c",
        "op->seen = pac_load(&op->msg.channel->vol->shared.published_entries);pac_read_lookup(op);",
        "pac_read_lookup(op);op->seen = pac_load(&op->msg.channel->vol->shared.published_entries);",
    ),
    Rule(
        "reservation",
        "no write overtakes one that is being redone",
        "admit.c",
        "!op->reserved && range_is_reserved(admission, op->block, op->count)",
        "false",
    ),
    Rule(
        "reservation-zeroes",
        "no discard overtakes a write that is being redone",
        "admit.c",
        "range_is_reserved(&vol->admission, op->block, count)",
        "false",
    ),
    Rule(
        "discard-sees-pending",
        "a large discard skips no leaf with a pending entry",
        "lookup.c",
        "limit = PAC_MIN(limit, pending);",
        "",
    ),
    Rule(
        "fua-seals",
        "a FUA write waits for a seal",
        "channel.c",
        "op->durable = io->fua ||",
        "op->durable =",
    ),
    Rule(
        "write-through-seals",
        "a write_through write waits for a seal",
        "channel.c",
        "|| ch->vol->opts.write_mode == PAC_WRITE_THROUGH",
        "",
    ),
    Rule(
        "encrypt-first",
        "only ciphertext reaches a base",
        "write.c",
        "pac_op_transfer(op, PAC_DEV_WRITE,",
        "if (op->io->iov) pac_iov_gather(&op->cursor, op->buffer, op->length);"
        "pac_op_transfer(op, PAC_DEV_WRITE,",
    ),
    Rule(
        "nonce-ranges",
        "no two channels share a range of nonces",
        "write.c",
        "ch->nonces_end = ch->next_nonce + NONCE_RANGE;",
        "ch->next_nonce /= NONCE_RANGE; ch->nonces_end = ch->next_nonce + NONCE_RANGE;",
    ),
    Rule(
        "random-nonce-start",
        "each open draws a new start for its nonces",
        "volume.c",
        "pac_random(vol, vol->keys->first_nonce, sizeof(vol->keys->first_nonce));",
        "",
    ),
    Rule(
        "key-generations",
        "the data key changes with each generation",
        "keys.c",
        "entry->generation = generation_of(keys, count);",
        "entry->generation = generation_of(keys, 0);",
    ),
    Rule(
        "reset-before-retry",
        "a failed write ends only with a try that follows a reset",
        "disk.c",
        "status == 0 && !io_is_unfenced(io);",
        "status == 0;",
    ),
]

SPACE = [
    Rule(
        "free-after-seal",
        "a replaced place is free only once that is sealed",
        "space.c",
        "if (seq <= space->sealed_seq) {",
        "if (true) {",
    ),
    Rule(
        "free-what-is-sealed",
        "a seal frees only the places that it covers",
        "space.c",
        "if (run->seq <= seq) {",
        "if (true) {",
    ),
    Rule(
        "free-after-ack",
        "places are freed on the anchor's answer, not before",
        "seal.c",
        "pac_swap_start(vol, &next);",
        "pac_swap_start(vol, &next); pac_space_sealed(&vol->space, next.sealed.seq);",
    ),
    Rule(
        "quarantine",
        "a failed write's places wait for a reset",
        "grant.c",
        "pac_space_quarantine(&vol->space, op->places, op->count);",
        "pac_space_give_back(&vol->space, op->places, op->count);",
    ),
    Rule(
        "quarantine-past-reset",
        "a write that fails during a reset waits for the next",
        "outage.c",
        "STAILQ_INSERT_TAIL(&probe->ops, &op->msg, link);",
        "if (op->writing && vol->disk.resetting) { op_retry(vol, op); return; } "
        "STAILQ_INSERT_TAIL(&probe->ops, &op->msg, link);",
    ),
    Rule(
        "reset-must-succeed",
        "a failed reset frees nothing",
        "grant.c",
        "if (status == 0) { pac_space_lift_quarantine",
        "if (true) { pac_space_lift_quarantine",
    ),
    Rule(
        "toggle-bits",
        "a leaf update toggles the bits of its places",
        "drain.c",
        "if (entry->place != 0) {",
        "if (entry->place != 0 && !pac_map_has(places, entry->place - vol->layout.first_place)) {",
    ),
    Rule(
        "running-seal-claims",
        "a seal keeps its target's places from the moment that it begins",
        "journal.c",
        "vol->sealer.target.position.seq, &old",
        "vol->anchored.sealed.seq, &old",
    ),
    Rule(
        "claimed-stays",
        "only an entry that no seal has claimed gives up its place at once",
        "pending.c",
        "if (node->seq <= claimed) {",
        "if (node->seq <= claimed && node->seq == 0) {",
    ),
    Rule(
        "override-frees",
        "an overridden entry gives up its place",
        "journal.c",
        "pac_space_replace(&vol->space, old.places[i],",
        "(void)(",
    ),
    Rule(
        "close-returns-places",
        "a closing channel returns its places",
        "mail.c",
        "pac_grant_recall(vol, ch);",
        "",
    ),
    Rule(
        "recall-when-short",
        "unused places are recalled when space is short",
        "grant.c",
        "ch = ch->next) { pac_grant_recall(vol, ch);",
        "ch = ch->next) {",
    ),
    Rule(
        "seal-when-short",
        "a full volume seals by itself",
        "seal.c",
        "|| pac_grant_wants_seal(vol)",
        "",
    ),
]

READ = [
    Rule(
        "verify-data",
        "a block's tag is checked",
        "keys.c",
        "return good ? 0 : -EBADMSG;",
        "return 0;",
    ),
    Rule(
        "wipe-on-failure",
        "a failed read is wiped",
        "channel.c",
        "} else if (status != 0) {",
        "} else if (false) {",
    ),
    Rule(
        "verify-pages",
        "a tree page is checked against its parent",
        "load.c",
        "pac_page_verify(&jobs[i], pac_frame_hash(vol, frames[i]), &vol->layout)",
        "true",
    ),
    Rule(
        "entry-unchanged",
        "a mismatch counts only if its entry is unchanged",
        "lookup.c",
        "memcmp(&op->entries[i], &op->suspect_entry, sizeof(op->suspect_entry)) == 0",
        "true",
    ),
    Rule(
        "revalidate-frame",
        "a reader checks a frame's version afterwards",
        "cache.c",
        "return pac_load(&frame->version) == version;",
        "return true;",
    ),
    Rule(
        "frame-holds-leaf",
        "a reader checks which page a frame holds",
        "cache.c",
        "|| pac_load(&frame->page) != leaf",
        "",
    ),
    Rule(
        "frame-at-rest",
        "a reader ignores a frame that is loading or changing",
        "cache.c",
        "version % 2 != 0 ||",
        "",
    ),
    Rule(
        "revalidate-bucket",
        "a reader checks a pending bucket's version afterwards",
        "pending.c",
        "if (pac_load(&bucket->version) != version) {",
        "if (false) {",
    ),
    Rule(
        "retire-after-leaf",
        "a pending entry goes only after its leaf holds it",
        "drain.c",
        "page = pac_tree_change_begin(&vol->tree, leaf);",
        "pac_pending_retire(&vol->pending, nodes, count);"
        "page = pac_tree_change_begin(&vol->tree, leaf);\n"
        "#define pac_pending_retire(...)\n",
    ),
    Rule(
        "evict-after-write",
        "a page leaves the cache only after it is written",
        "cache.c",
        "frame->pins != 0 || frame->dirty",
        "frame->pins != 0 || (frame->dirty && !frame->writing)",
    ),
    Rule(
        "changed-while-writing",
        "a page that changed during its write stays dirty",
        "tree.c",
        "!frame->changed && frame->dirty_children == 0",
        "frame->dirty_children == 0",
    ),
    Rule(
        "fence-stops-writes",
        "a fenced volume starts no data write",
        "write.c",
        "pac_load(&ch->vol->shared.stopped) ||",
        "",
    ),
    Rule(
        "fence-stops-reads",
        "a fenced volume serves no reads",
        "read.c",
        "__atomic_load_n(&vol->shared.detour, __ATOMIC_SEQ_CST)",
        "(vol->state != PAC_STATE_FENCED && vol->shared.detour)",
    ),
]

SEAL = [
    Rule(
        "seal-after-records",
        "a seal waits for its records before it flushes",
        "seal.c",
        "vol->journal.written < sealer->target.position.seq",
        "false",
    ),
    Rule(
        "swap-after-flush",
        "a seal waits for the flushes before it swaps",
        "seal.c",
        "if (!pac_flush_has_ended(&vol->disk.flusher, sealer->flush) ||",
        "if (vol->disk.flushing > 1 ||",
    ),
    Rule(
        "flush-data-base",
        "a seal flushes the data base",
        "disk.c",
        "enum pac_dev dev = 0; dev <= vol->layout.meta;",
        "enum pac_dev dev = vol->layout.meta; dev <= vol->layout.meta;",
    ),
    Rule(
        "flush-meta-base",
        "a seal flushes the metadata base",
        "disk.c",
        "enum pac_dev dev = 0; dev <= vol->layout.meta;",
        "enum pac_dev dev = 0; dev <= PAC_DEV_DATA;",
    ),
    Rule(
        "target-before-flush",
        "a seal covers only what preceded its flush",
        "seal.c",
        "next.sealed = sealer->target.position;",
        "next.sealed = sealer->target.position.seq < vol->journal.published.position.seq ?"
        "vol->journal.published.position : sealer->target.position;",
    ),
    Rule(
        "flush-after-ack",
        "a client's flush waits for the anchor's answer",
        "seal.c",
        "msg->seq <= anchored->sealed.seq &&",
        "msg->seq <= (vol->sealer.state == PAC_SEALER_SWAP ?"
        "vol->sealer.target.position.seq : anchored->sealed.seq) &&",
    ),
    Rule(
        "flush-takes-its-turn",
        "a flush does not join one that left before it",
        "channel.c",
        "PAC_IO_FLUSH) { STAILQ_INSERT_TAIL(&ch->to_flush,",
        "PAC_IO_FLUSH) { STAILQ_INSERT_TAIL(STAILQ_EMPTY(&ch->flushing) ? "
        "&ch->to_flush : &ch->flushing,",
    ),
    Rule(
        "failed-flush-rewrites",
        "what was written before a failed flush is verified and written again",
        "disk.c",
        "(type == PAC_DEV_FLUSH) { pac_volume_base_reset(vol);",
        "(type == PAC_DEV_FLUSH) {",
    ),
    Rule(
        "unknown-is-no-ack",
        "a swap with an unknown outcome is repeated",
        "swap.c",
        "if (err->code == 0) {",
        "if (err->code == 0 || (!load && err->code == PAC_E_ANCHOR_DOWN)) {",
    ),
    Rule(
        "overdue-flush-fails",
        "a flush does not wait for an overdue anchor",
        "seal.c",
        "return vol->swap.overdue ? &vol->swap.delay : NULL;",
        "return NULL;",
    ),
    Rule(
        "unsealed-limit",
        "writes wait when too much is unsealed",
        "admit.c",
        "2 * vol->opts.limits.unsealed_blocks",
        "UINT32_MAX",
    ),
    Rule(
        "root-mode-checkpoints",
        "with seal_mode=root, a flush waits for a checkpoint",
        "seal.c",
        "!pac_checkpoint_holds(vol, msg->seq)",
        "false",
    ),
    Rule(
        "timed-seal",
        "the timer seals",
        "seal.c",
        "opts->tuning.seal_interval_ms != 0 &&",
        "false &&",
    ),
    Rule(
        "checkpoint-is-the-cut",
        "no leaf changes while a checkpoint is written",
        "drain.c",
        "default: return -1;",
        "default: return vol->pending.current;",
    ),
    Rule(
        "drain-before-capture",
        "a checkpoint drains its generation first",
        "checkpoint.c",
        "vol->pending.count[!vol->pending.current] > 0",
        "false",
    ),
    Rule(
        "pages-to-spare-slots",
        "a tree page goes to its spare slot",
        "tree.c",
        "pac_bitset_add(&tree->moved, frame->page)",
        "false",
    ),
    Rule(
        "pages-move-once",
        "a page changes slots once between checkpoints",
        "tree.c",
        "if (pac_bitset_add(&tree->moved, frame->page)) {",
        "if (true) {",
    ),
    Rule(
        "maps-to-spare-slots",
        "a map page goes to its spare slot",
        "map.c",
        "*ref.slots ^= ref.slot_bit;",
        "",
    ),
    Rule(
        "wait-for-maps",
        "a checkpoint waits for its map pages",
        "map.c",
        "if (map->in_flight > 0) { return PAC_STEP_WAIT; }",
        "",
    ),
    Rule(
        "wait-for-marker",
        "a checkpoint waits for its marker",
        "checkpoint.c",
        "checkpointer->state = PAC_CHECKPOINT_MARKER;",
        "checkpointer->state = PAC_CHECKPOINT_READY;",
    ),
    Rule(
        "checkpoint-before-flush",
        "a seal carries only a checkpoint that its flush covers",
        "seal.c",
        "seal_swap(vol); sealer->state",
        "sealer->with_checkpoint = vol->checkpointer.state == PAC_CHECKPOINT_READY &&"
        "vol->checkpointer.next.cut.seq <= sealer->target.position.seq;"
        "seal_swap(vol); sealer->state",
    ),
]

OPEN = [
    Rule(
        "verify-records",
        "a record's MAC is checked",
        "record.c",
        "if (!pac_hash_equal(&mac, &record->mac)) {",
        "if (false) {",
    ),
    Rule(
        "record-chain",
        "a record must follow the one before it",
        "replay.c",
        "&& pac_hash_equal(&record->previous, &end.chain)",
        "",
    ),
    Rule(
        "reach-the-seal",
        "the chain must reach the sealed position",
        "replay.c",
        "uint32_t sealed = pac_replay_sealed(vol); struct pac_position position;",
        "uint32_t sealed = PAC_MIN(pac_replay_sealed(vol), replay->chained); "
        "struct pac_position position = vol->anchored.sealed = position_after(vol, sealed);",
    ),
    Rule(
        "verify-maps",
        "a map page is checked against its parent",
        "map.c",
        "pac_map_verify(vol, map, page, &map->pages[page], page_ref(map, page).hash)",
        "true",
    ),
    Rule(
        "verify-tail",
        "an unsealed write's data is verified before it is kept",
        "tail.c",
        "pac_bitset_add(&replay->failed, entry_number(replay, entry));",
        "(void)0;",
    ),
    Rule(
        "stop-at-failure",
        "recovery keeps no prefix in which a block's latest entry fails",
        "tail.c",
        "replay->accepted = record + 1; }",
        "replay->accepted = record + 1; } pac_bitset_empty(unreadable);",
    ),
    Rule(
        "replaced-may-fail",
        "recovery goes past a failed entry that a later one replaces",
        "tail.c",
        "pac_bitset_remove(unreadable, change->block + i);",
        "",
    ),
    Rule(
        "sealed-never-dropped",
        "recovery drops no sealed record",
        "tail.c",
        "replay->accepted = pac_replay_sealed(vol);",
        "replay->accepted = 0;",
    ),
    Rule(
        "anchor-behind",
        "a record that knows of a later seal refuses the open",
        "replay.c",
        "pac_open_see_counter(vol, record->counter);",
        "",
    ),
    Rule(
        "new-epoch",
        "every open starts a new epoch",
        "open.c",
        "pac_random(vol, &vol->checkpointer.next.cut.chain, sizeof(struct pac_hash));",
        "",
    ),
    Rule(
        "closed-journal",
        "nothing past the seal of a closed journal is replayed",
        "replay.c",
        "vol->anchored.state == PAC_SEAL_JOURNAL_CLOSED",
        "false",
    ),
    Rule(
        "owner-before-writes",
        "an open takes the anchor before it writes",
        "open.c",
        "pac_owner_claim(vol, &next);",
        "",
    ),
    Rule(
        "format-flushes",
        "format flushes before the anchor says ready",
        "stage.c",
        "pac_flush(vol);",
        "",
    ),
    Rule(
        "format-claims-first",
        "the anchor says formatting until the format ends",
        "create.c",
        ".state = PAC_SEAL_FORMATTING",
        ".state = PAC_SEAL_READY",
    ),
    Rule(
        "reset-before-close",
        "a close fences the writes that failed",
        "close.c",
        "if (!vol->close_fenced) {",
        "if (false) {",
    ),
]

CORE_RULES = WRITE + SPACE + READ + SEAL + OPEN
