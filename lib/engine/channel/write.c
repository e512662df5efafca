/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Writing: a block's new version goes to a free physical block, under a fresh nonce. */

#include "engine/channel/path.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

/* How many nonces a path takes from the volume at a time. */
#define NONCE_RANGE 1024

void
pac_write_prepare(struct pac_op *op)
{
	op->writing = false;
	op->wanted = op->kind == PAC_OP_REWRITE ? pac_mask(0, op->count) : op->partial;
	if (op->wanted == 0) {
		pac_op_need_buffer(op, PAC_NEXT_ENCRYPT);
		return;
	}
	/* Loaded before the lookup, so that any change that the lookup misses counts as newer. */
	PAC_OMIT("seen-before-lookup",
		 op->seen = pac_load(&op->path->rt->shared.published_entries));
	pac_read_lookup(op);
	PAC_INJECT("seen-before-lookup",
		   op->seen = pac_load(&op->path->rt->shared.published_entries));
}

static uint64_t
nonce_take(struct pac_path *path)
{
	if (path->next_nonce == path->nonces_end) {
		path->next_nonce =
			__atomic_fetch_add(&path->rt->shared.nonces, NONCE_RANGE, __ATOMIC_ACQ_REL);
		PAC_INJECT("nonce-ranges", path->next_nonce /= NONCE_RANGE);
		path->nonces_end = path->next_nonce + NONCE_RANGE;
	}
	return path->next_nonce++;
}

int
pac_write_block(struct pac_op *op, uint32_t i, struct pac_iov_cursor *src)
{
	op->entries[i].pblock = op->pblocks[i];
	return pac_cipher_encrypt(op->path->cipher, nonce_take(op->path), op->block + i, src,
				  pac_op_ciphertext(op, i), &op->entries[i]);
}

static int
block_encrypt(struct pac_op *op, uint32_t i, struct pac_iov_cursor *client)
{
	static const uint8_t zeroes[PAC_BLOCK_SIZE];
	uint8_t *edge = pac_op_edge(op, i);
	uint32_t offset, length = pac_op_part(op, i, &offset);
	struct iovec iov = { length < PAC_BLOCK_SIZE ? edge : (void *)zeroes, PAC_BLOCK_SIZE };
	struct pac_iov_cursor own = { .iov = &iov }, *src = &own;

	if (length == PAC_BLOCK_SIZE) {
		src = op->kind == PAC_OP_ZERO ? &own : client;
	} else if (op->kind == PAC_OP_ZERO) {
		memset(edge + offset, 0, length);
	} else {
		pac_iov_gather(client, edge + offset, length);
	}
	return pac_write_block(op, i, src);
}

void
pac_write_submit(struct pac_op *op)
{
	op->key_number = op->path->cipher->keys->number;
	op->resets = pac_load(&op->path->rt->shared.resets);
	pac_op_transfer(op, PAC_DEV_WRITE, pac_mask(0, op->count), PAC_NEXT_COMMIT);
}

void
pac_write_encrypt(struct pac_op *op)
{
	struct pac_iov_cursor client = op->cursor;

	pac_cipher_follow(op->path->cipher, pac_load(&op->path->sb->keys));
	for (uint32_t i = 0; i < op->count; i++) {
		int rc = block_encrypt(op, i, &client);

		if (rc != 0) {
			pac_op_abandon(op, rc);
			return;
		}
	}
	PAC_INJECT("encrypt-first", if (op->kind == PAC_OP_WRITE)
					    pac_iov_gather(&op->cursor, op->buffer, op->length));
	pac_write_submit(op);
}

void
pac_write_commit(struct pac_op *op)
{
	/* A published record only ever names data that was written. */
	if (PAC_MUTATE("journal-names-data", op->run_failed, false)) {
		pac_op_abandon(op, -EIO);
	} else {
		pac_op_post(op, PAC_MSG_COMMIT, PAC_NEXT_END);
	}
}
