/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Reading, on a reactor.
 *
 * The base reads into the channel's buffer, and never sees the client's memory: in a confidential
 * VM, Linux shows the host what a buffer holds before the read.
 *
 * Nothing stops a place from being replaced, freed and written again between the lookup and the
 * read. So a mismatch is first only a reason to read again. A second one is shown to the update
 * thread, and is a violation if the block's entry is still the same.
 */

#include "engine/channel/channel.h"

/* The wanted blocks that have a place. The others read as zeroes. */
static uint64_t
read_stored(const struct pac_op *op)
{
	uint64_t stored = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, op->wanted) {
		stored |= (uint64_t)(op->entries[i].place != 0) << i;
	}
	return stored;
}

/* Whether a read carries a sequential stream into another leaf. */
static bool
read_streams_on(const struct pac_op *op)
{
	struct pac_channel *ch = pac_channel_of(&op->msg);
	uint64_t end = op->block + op->count;

	/* Reads of parts of a block end in the block where the next begins. */
	ch->read_streak =
		op->block + 1 - ch->read_end <= 1 ? ch->read_streak + end - ch->read_end : 0;
	ch->read_end = end;
	return ch->read_streak >= PAC_LEAF_ENTRIES / 2 &&
	       op->block / PAC_LEAF_ENTRIES != end / PAC_LEAF_ENTRIES;
}

void
pac_read_start(struct pac_op *op)
{
	struct pac_channel *ch = pac_channel_of(&op->msg);

	op->sampled = op->count > 0 && pac_chance(&ch->dice, pac_load(&ch->rt->shared.splay_odds));
	op->prefetch = read_streams_on(op);
	op->wanted = pac_mask(0, op->count);
	pac_read_lookup(op);
}

void
pac_read_lookup(struct pac_op *op)
{
	struct pac_channel *ch = pac_channel_of(&op->msg);
	const struct pac_runtime *rt = ch->rt;

	__atomic_store_n(&ch->port.looking, true, __ATOMIC_SEQ_CST);
	if (PAC_MUTATE("fence-stops-reads", __atomic_load_n(&rt->shared.detour, __ATOMIC_SEQ_CST),
		       rt->state != PAC_STATE_FENCED && rt->shared.detour) ||
	    PAC_MUTATE("lease-stops-reads", !pac_lease_holds(rt), false)) {
		op->missing = op->wanted;
	} else {
		op->missing = pac_lookup(ch->lookup, op->block, op->wanted, op->entries);
		op->prefetch = op->prefetch &&
			       pac_lookup_wants_prefetch(ch->lookup, op->block + op->count);
	}
	pac_store(&ch->port.looking, false);
	if (op->missing == 0) {
		pac_store(&ch->port.cache_hits, ch->port.cache_hits + 1);
	}

	/* A read of zeroes goes round too, as no I/O may complete while it is being submitted. */
	if (op->missing != 0 || op->sampled || op->prefetch || read_stored(op) == 0 ||
	    pac_op_wants_lost(op)) {
		pac_op_post(op, PAC_MSG_LOOKUP);
	} else {
		pac_read_found(op);
	}
}

void
pac_read_found(struct pac_op *op)
{
	uint64_t stored = read_stored(op);

	op->suspect = 0;
	if (stored == 0 && op->io->type == PAC_IO_READ) {
		pac_iov_zero(&op->cursor, op->length);
		pac_op_end(op, 0);
	} else {
		pac_op_need_buffer(op);
	}
}

void
pac_read_buffered(struct pac_op *op)
{
	uint64_t stored = read_stored(op);

	if (stored != 0) {
		pac_op_transfer(op, PAC_DEV_READ, stored);
	} else {
		op->run_failed = false;
		pac_read_transferred(op);
	}
}

/* The moment at which a block becomes trusted. Its plaintext goes to dst. */
static int
block_open(struct pac_op *op, uint32_t i, struct pac_iov_cursor *dst)
{
	if (op->entries[i].place == 0) {
		pac_iov_zero(dst, PAC_BLOCK_SIZE);
		return 0;
	}
	return pac_cipher_decrypt(pac_channel_of(&op->msg)->cipher, &op->entries[i], op->block + i,
				  pac_op_ciphertext(op, i), dst);
}

/* A read's plaintext goes to the client. A write's stays in the channel, to be merged. */
static int
block_deliver(struct pac_op *op, uint32_t i, struct pac_iov_cursor *client)
{
	struct iovec iov = { pac_op_edge(op, i), PAC_BLOCK_SIZE };
	struct pac_iov_cursor edge = { .iov = &iov };
	uint32_t offset, length = pac_op_part(op, i, &offset);
	int rc;

	if (length == PAC_BLOCK_SIZE) {
		return block_open(op, i, client);
	}
	PAC_INJECT("merge-privately", iov.iov_base = pac_op_ciphertext(op, i));
	rc = block_open(op, i, &edge);
	PAC_INJECT("merge-privately", memcpy(pac_op_edge(op, i), iov.iov_base, PAC_BLOCK_SIZE));
	if (rc == 0 && op->io->type == PAC_IO_READ) {
		pac_iov_scatter(client, pac_op_edge(op, i) + offset, length);
	}
	return rc;
}

void
pac_read_transferred(struct pac_op *op)
{
	struct pac_iov_cursor client = op->cursor;
	int rc = op->run_failed ? -EIO : 0;
	uint32_t i = 0;

	/* After the lookup, so that the keys are no older than the entries. */
	PAC_OMIT("readers-follow-keys",
		 pac_cipher_follow(pac_channel_of(&op->msg)->cipher,
				   pac_load(&pac_channel_of(&op->msg)->sb->keys)));
	PAC_FOREACH_BIT(i, rc == 0 ? op->wanted : 0) {
		rc = block_deliver(op, i, &client);
		if (rc != 0) {
			break;
		}
	}

	if (rc == 0 && op->io->type == PAC_IO_READ) {
		pac_op_end(op, 0);
	} else if (rc == 0) {
		pac_write_encrypt(op);
	} else if (!op->retried) {
		op->retried = true;
		pac_read_lookup(op);
	} else if (rc == -EBADMSG) {
		op->suspect = 1ULL << i;
		op->suspect_entry = op->entries[i];
		op->missing = op->wanted;
		pac_op_post(op, PAC_MSG_LOOKUP);
	} else {
		pac_op_abandon(op, rc);
	}
}
