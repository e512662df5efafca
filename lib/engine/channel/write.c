/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Writing, on a reactor: a block's new version goes to a free place, under a fresh nonce. */

#include "engine/channel/channel.h"

/* How many nonces a channel takes from the volume at a time. */
#define NONCE_RANGE 1024

void
pac_write_start(struct pac_op *op)
{
	struct pac_channel *ch = pac_channel_of(&op->msg);

	op->partial = (uint64_t)(op->head != 0) |
		      (uint64_t)((op->head + op->length) % PAC_BLOCK_SIZE != 0) << (op->count - 1);

	op->has_places =
		pac_stock_take(&ch->port.stocks[pac_stock_kind(op->count)], op->places, op->count);
	if (op->has_places) {
		pac_write_placed(op);
	} else {
		pac_op_post(op, PAC_MSG_PLACES);
	}
}

void
pac_write_placed(struct pac_op *op)
{
	op->writing = false;
	op->wanted = op->partial;
	if (op->partial == 0) {
		pac_op_need_buffer(op);
		return;
	}
	/* Loaded before the lookup, so whatever the lookup misses counts as newer. */
	PAC_OMIT("seen-before-lookup",
		 op->seen = pac_load(&pac_channel_of(&op->msg)->rt->shared.published_entries));
	pac_read_lookup(op);
	PAC_INJECT("seen-before-lookup",
		   op->seen = pac_load(&pac_channel_of(&op->msg)->rt->shared.published_entries));
}

static uint64_t
nonce_take(struct pac_channel *ch)
{
	if (ch->next_nonce == ch->nonces_end) {
		ch->next_nonce =
			__atomic_fetch_add(&ch->rt->shared.nonces, NONCE_RANGE, __ATOMIC_ACQ_REL);
		PAC_INJECT("nonce-ranges", ch->next_nonce /= NONCE_RANGE);
		ch->nonces_end = ch->next_nonce + NONCE_RANGE;
	}
	return ch->next_nonce++;
}

static int
block_encrypt(struct pac_op *op, uint32_t i, struct pac_iov_cursor *client)
{
	struct pac_channel *ch = pac_channel_of(&op->msg);
	static const uint8_t zeroes[PAC_BLOCK_SIZE];
	uint8_t *edge = pac_op_edge(op, i);
	uint32_t offset, length = pac_op_part(op, i, &offset);
	struct iovec iov = { length < PAC_BLOCK_SIZE ? edge : (void *)zeroes, PAC_BLOCK_SIZE };
	struct pac_iov_cursor own = { .iov = &iov }, *src = &own;

	if (length == PAC_BLOCK_SIZE) {
		src = op->io->type == PAC_IO_ZERO ? &own : client;
	} else if (op->io->type == PAC_IO_ZERO) {
		memset(edge + offset, 0, length);
	} else {
		pac_iov_gather(client, edge + offset, length);
	}
	op->entries[i].place = op->places[i];
	return pac_cipher_encrypt(ch->cipher, nonce_take(ch), op->block + i, src,
				  pac_op_ciphertext(op, i), &op->entries[i]);
}

void
pac_write_encrypt(struct pac_op *op)
{
	struct pac_channel *ch = pac_channel_of(&op->msg);
	struct pac_iov_cursor client = op->cursor;

	pac_cipher_follow(ch->cipher, pac_load(&ch->sb->keys));
	op->key_number = ch->cipher->keys->number;
	for (uint32_t i = 0; i < op->count; i++) {
		int rc = block_encrypt(op, i, &client);

		if (rc != 0) {
			pac_op_abandon(op, rc);
			return;
		}
	}

	/* As late as can be, since the process may be paused at any point. */
	if (PAC_MUTATE("fence-stops-writes", pac_load(&ch->rt->shared.stopped), false) ||
	    PAC_MUTATE("lease-stops-data", !pac_lease_holds(ch->rt), false)) {
		pac_op_abandon(op, -EROFS);
		return;
	}
	op->resets = pac_load(&ch->rt->shared.resets);
	PAC_INJECT("encrypt-first",
		   if (op->io->iov != NULL) pac_iov_gather(&op->cursor, op->buffer, op->length));
	pac_op_transfer(op, PAC_DEV_WRITE, pac_mask(0, op->count));
}

void
pac_write_transferred(struct pac_op *op)
{
	pac_op_drop_buffer(op);
	/* The journal only ever names data that was written. */
	if (PAC_MUTATE("journal-names-data", op->run_failed, false)) {
		pac_op_abandon(op, -EIO);
	} else {
		pac_op_post(op, PAC_MSG_COMMIT);
	}
}
