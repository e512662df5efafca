# SPDX-License-Identifier: BSD-3-Clause
# Copyright (C) 2026 The bdev_pac authors.
"""The rules of real stacks: shared buffers, resets, mirrors, surviving clients and other owners."""

from rules import Rule

BUFFERS = [
    Rule(
        "dma-zeroed",
        "DMA memory is zeroed before a base sees it",
        "volume.c",
        "pac_wipe(buf, blocks * PAC_BLOCK_SIZE);",
        "",
    ),
    Rule(
        "merge-privately",
        "part of a block is decrypted outside DMA memory",
        "read.c",
        "rc = block_open(op, i, &edge);",
        "iov.iov_base = pac_op_ciphertext(op, i); rc = block_open(op, i, &edge);"
        "memcpy(pac_op_edge(op, i), iov.iov_base, PAC_BLOCK_SIZE);",
    ),
    Rule(
        "range-no-underflow",
        "an I/O that starts past the end is refused",
        "channel.c",
        "return io->offset <= size &&",
        "return",
    ),
    Rule(
        "zero-after-failed",
        "a zeroing skips no leaf that a failed write will fill",
        "journal.c",
        "journal->forsaken = pac_journal_last(journal);",
        "",
    ),
]

RESETS = [
    Rule(
        "reset-is-checked",
        "what was written before a reset is verified",
        "flush.c",
        "__atomic_fetch_add(&vol->shared.resets, 1, __ATOMIC_ACQ_REL);",
        "",
    ),
    Rule(
        "own-reset-counts",
        "a reset that the engine asks for may lose the cache too",
        "disk.c",
        "disk->resetting = false; pac_volume_base_reset(vol);",
        "disk->resetting = false;",
    ),
    Rule(
        "reset-rewrites",
        "what reads back after a reset is still written again",
        "flush.c",
        "pac_disk_rewrite(vol, written->dev, written->entry.place, copy, block_rewritten);",
        "vol->disk.flusher.in_flight--;",
    ),
    Rule(
        "reset-verifies-data",
        "lost data is not sealed over",
        "flush.c",
        "return pac_cipher_verify(cipher, &written->entry, written->block, bytes);",
        "return 0;",
    ),
    Rule(
        "reset-verifies-metadata",
        "lost metadata is not sealed over",
        "flush.c",
        "written->entry.tag) ? 0 : -EBADMSG;",
        "written->entry.tag) ? 0 : 0;",
    ),
    Rule(
        "reset-spoils-flush",
        "a flush that met a reset does not count",
        "flush.c",
        "if (reset_is_unchecked(vol) || !pac_volume_writes(vol)) {",
        "if (!pac_volume_writes(vol)) {",
    ),
    Rule(
        "reset-redoes-write",
        "a write that met a reset before its commit is redone",
        "admit.c",
        "|| op->resets != pac_load(&vol->shared.resets)",
        "",
    ),
    Rule(
        "reset-skips-freed",
        "a place that was reused is not taken for a lost write",
        "journal.c",
        "pac_flush_note_freed(&vol->disk.flusher, old.places[i]);",
        "",
    ),
    Rule(
        "rewrite-holds-places",
        "a place that is being rewritten is not reused",
        "reuse.c",
        "&& vol->disk.flusher.state != PAC_FLUSHER_REWRITE",
        "",
    ),
    Rule(
        "rewrite-holds-writes",
        "metadata waits for the rewrite of its older version",
        "disk.c",
        "if (!pac_flush_allows_write(&vol->disk.flusher)) {",
        "if (vol->disk.flusher.others + vol->disk.flusher.writing >= "
        "vol->disk.flusher.max_others) {",
    ),
    Rule(
        "hidden-reset-no-alarm",
        "a mismatch is no violation until a flush has shown no reset",
        "report.c",
        "if (!pac_flush_may_show_loss(vol))",
        "if (true)",
    ),
    Rule(
        "hidden-reset-no-bad-page",
        "the drain calls a page bad only once a violation is certain",
        "drain.c",
        "status == -EBADMSG && !vol->reporter.base_has_lied",
        "false",
    ),
    Rule(
        "reset-no-alarm",
        "a mismatch after a reset is an I/O error",
        "report.c",
        "|| pac_flush_has_doubts(vol)",
        "",
    ),
]

MIRRORS = [
    Rule(
        "tail-data-back",
        "recovery writes back the data that it keeps",
        "tail.c",
        "block_write(vol, PAC_DEV_DATA, entry->place, copy, sizeof(copy));",
        "",
    ),
    Rule(
        "tail-rechecks",
        "a block that fails its second read ends the prefix",
        "tail.c",
        "if (!prefix_accept(vol)) {",
        "if (false) {",
    ),
    Rule(
        "tail-records-back",
        "recovery writes back the records that it keeps",
        "tail.c",
        "replay->records_back < replay->accepted &&",
        "replay->records_back < sealed &&",
    ),
    Rule(
        "mend-both-headers",
        "an open writes both copies of the header",
        "open.c",
        "pac_front_mend(vol, 1);",
        "",
    ),
]

CLIENTS = [
    Rule(
        "witness-writes",
        "a write is witnessed before it completes",
        "journal.c",
        "pac_owner_witness(&vol->owner, msg->seq);",
        "",
    ),
    Rule(
        "witness-judged",
        "an open that falls short of the witness keeps clients out",
        "owner.c",
        "position < owner->inherited.position ?",
        "false ?",
    ),
    Rule(
        "witness-inherited",
        "an interrupted recovery passes the witness on",
        "owner.c",
        "create(owner->id, &owner->inherited, &err);",
        "create(owner->id, &(struct pac_witness){ 0 }, &err);",
    ),
    Rule(
        "witness-keeps-out",
        "clients stay out after another restart",
        "owner.c",
        "pac_store(&vol->owner.witness->kept_out, kept_out);",
        "",
    ),
    Rule(
        "witness-outlives-close",
        "clients stay out after a close",
        "owner.c",
        "pac_volume_writes(vol) && vol->owner.kept_out == PAC_KEPT_OUT_NONE;",
        "pac_volume_writes(vol);",
    ),
    Rule(
        "witness-elsewhere",
        "a witness that is out of reach does not pass for a reboot",
        "owner.c",
        "held->home.folder != owner->home.folder",
        "false",
    ),
    Rule(
        "witness-home-stays",
        "the anchor says where the witness is while it keeps clients out",
        "owner.c",
        "if (vol->owner.kept_out != PAC_KEPT_OUT_ALL) {",
        "if (true) {",
    ),
    Rule(
        "witness-home-goes",
        "after a clean close, no witness is needed",
        "owner.c",
        "if (vol->owner.kept_out != PAC_KEPT_OUT_ALL) {",
        "if (false) {",
    ),
    Rule(
        "kept-out-refused",
        "a client that is kept out gets errors",
        "channel.c",
        "if (!pac_owner_admits(pac_load(&ch->vol->shared.kept_out), io->remote)) {",
        "if (false) {",
    ),
    Rule(
        "remote-sealed-first",
        "a remote write is sealed until the anchor knows of it",
        "channel.c",
        "pac_store(&vol->shared.remote_seen, true); return true;",
        "pac_store(&vol->shared.remote_seen, true); return false;",
    ),
    Rule(
        "remote-kept-out",
        "with no witness, remote clients are kept out",
        "owner.c",
        "owner->inherited.kept_out = PAC_KEPT_OUT_REMOTE;",
        "",
    ),
    Rule(
        "remote-flag-stays",
        "the anchor remembers remote clients that are kept out",
        "owner.c",
        "} else if (vol->owner.kept_out == PAC_KEPT_OUT_NONE) {",
        "} else {",
    ),
    Rule(
        "upgrade-keeps-out",
        "clients that format 1 kept out stay out after an upgrade",
        "owner.c",
        "(unrecorded ||",
        "(",
    ),
    Rule(
        "close-clears-remote",
        "nobody is kept out after a close",
        "owner.c",
        "next.flags &= ~PAC_SEAL_REMOTE;",
        "",
    ),
    Rule(
        "overdue-seal-waits",
        "writes wait for a timed seal that is long overdue",
        "admit.c",
        "|| pac_seal_is_overdue(vol)",
        "",
    ),
]

OWNERS = [
    Rule(
        "takeover-needs-fence",
        "another machine's owner is fenced before any write",
        "owner.c",
        "vol->owner.foreign && !fenced &&",
        "false &&",
    ),
    Rule(
        "strays-keep-owner",
        "an owner whose writes may still land does not let go",
        "owner.c",
        "if (!pac_volume_has_stray_writes(vol)) {",
        "if (true) {",
    ),
    Rule(
        "close-lets-go",
        "a volume that was closed moves with no fence",
        "owner.c",
        "next.flags &= ~PAC_SEAL_OWNED;",
        "",
    ),
    Rule(
        "record-verified",
        "an open has the anchor vouch for its record",
        "front.c",
        "PAC_ADOPT_NONE) { pac_swap_verify(vol);",
        "PAC_ADOPT_NONE) {",
    ),
    Rule(
        "destroy-verified",
        "a forged record does not destroy a volume",
        "open.c",
        "pac_front_verify_remains(vol);",
        "",
    ),
    Rule(
        "secret-replaced",
        "a re-encryption replaces the anchor's secret",
        "keys.c",
        "return header->version < 2 || key_number < header->secret_from;",
        "return true;",
    ),
    Rule(
        "secret-after-header",
        "the secret changes only with the seal that names its header",
        "swap.c",
        "keys = keys->replaced;",
        "",
    ),
    Rule(
        "half-swap-finished",
        "an open goes on from a swap that has changed only the secret",
        "successor.c",
        "opening->successor = marker;",
        "",
    ),
    Rule(
        "successor-needs-secret",
        "a new header counts only once the anchor has its secret",
        "successor.c",
        "|| answer->code == PAC_E_ANCHOR_FOREIGN) { return; } if (answer->code != 0) {",
        ") { return; } if (answer->code != 0 && answer->code != PAC_E_ANCHOR_FOREIGN) {",
    ),
    Rule(
        "successor-has-new-key",
        "an unsealed growth is not taken for a new secret's header",
        "successor.c",
        "|| key_is_kept(vol, header)",
        "",
    ),
    Rule(
        "upgrade-keeps-secret",
        "an upgrade leaves the anchor's secret as it is",
        "format.c",
        "header->secret_from = header->key_number + 1;",
        "",
    ),
    Rule(
        "close-checks-anchor",
        "a close restores a record that was deleted",
        "owner.c",
        "vol->owner.letting_go = true; pac_swap_start(vol, &next);",
        "vol->owner.letting_go = true; if (next.version >= 2) { pac_swap_start(vol, &next); }",
    ),
    Rule(
        "idle-checks-anchor",
        "an idle volume checks its anchor",
        "swap.c",
        "(interval != 0 &&",
        "(false &&",
    ),
]

STACK_RULES = BUFFERS + RESETS + MIRRORS + CLIENTS + OWNERS
