/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Reading. The base reads into the op's buffer, and never sees the client's memory: in a
 * confidential VM, Linux shows the host what a buffer holds before the read.
 *
 * A physical block may be replaced, freed and written again between the lookup and the read. So a
 * first mismatch is only a reason to read again. A second mismatch goes to the update thread, and
 * is a violation if the block's entry is still the same. Only a first read may follow a hint,
 * since it then comes before its lookup.
 */

#include "engine/channel/path.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

/* The wanted blocks that have a physical block. The others read as zeroes. */
static uint64_t
stored_blocks(const struct pac_op *op)
{
	uint64_t stored = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, op->wanted) {
		stored |= (uint64_t)(op->entries[i].pblock != 0) << i;
	}
	return stored;
}

/* On a reactor: find the entries that need no help from the update thread. */
static void
lookup_try(struct pac_op *op, struct pac_port *port)
{
	const struct pac_lookup *lookup = op->path->lookup;
	const struct pac_runtime *rt = op->path->rt;
	uint64_t *count;

	__atomic_store_n(&port->looking, true, __ATOMIC_SEQ_CST);
	if (!PAC_MUTATE("fence-stops-reads",
			__atomic_load_n(&rt->shared.lookups_paused, __ATOMIC_SEQ_CST),
			rt->state != PAC_STATE_FENCED && rt->shared.lookups_paused) &&
	    PAC_MUTATE("lease-stops-reads", pac_lease_holds(rt), true)) {
		op->missing = pac_lookup(lookup, op->block, op->wanted, op->entries);
		if (op->missing != 0 && op->kind == PAC_OP_READ &&
		    PAC_MUTATE("retry-takes-no-hint", !op->retried, true)) {
			op->hinted = pac_lookup_hints(lookup, op);
		}
		op->prefetch =
			op->prefetch && pac_lookup_wants_prefetch(lookup, op->block + op->count);
	}
	pac_store(&port->looking, false);
	count = op->missing == 0 ? &port->counts.cache_hits : &port->counts.uncached_reads;
	pac_store(count, *count + 1);
}

void
pac_read_lookup(struct pac_op *op)
{
	op->missing = op->wanted;
	if (op->msg.port != NULL) {
		lookup_try(op, op->msg.port);
	}
	if (op->missing != 0 || op->sampled || op->prefetch || pac_op_wants_lost(op) ||
	    PAC_MUTATE("zeroes-need-no-lookup", op->wanted, stored_blocks(op)) == 0) {
		pac_op_post(op, PAC_MSG_LOOKUP, PAC_NEXT_BUFFER);
	} else if (op->kind == PAC_OP_READ && stored_blocks(op) == 0) {
		/* No I/O may complete while it is being submitted. */
		op->next = PAC_NEXT_BUFFER;
		op->path->ops->defer(op);
	} else {
		pac_read_found(op);
	}
}

void
pac_read_found(struct pac_op *op)
{
	uint64_t stored = stored_blocks(op);

	if (stored == 0 && op->kind == PAC_OP_READ) {
		pac_iov_zero(&op->cursor, op->length);
		op->path->ops->end(op, 0);
	} else if (stored != op->wanted && op->kind == PAC_OP_REWRITE) {
		/* A block that was discarded meanwhile must not be stored again. */
		op->path->ops->end(op, PAC_OP_POSTPONED);
	} else {
		pac_op_need_buffer(op, PAC_NEXT_READ);
	}
}

/* The blocks that a hinted read has put in the buffer already. */
static uint64_t
hinted_take(struct pac_op *op)
{
	uint64_t hinted = op->hinted, right = 0;
	uint32_t i;

	op->hinted = 0;
	PAC_FOREACH_BIT(i, hinted) {
		right |= (uint64_t)(op->pblocks[i] == op->entries[i].pblock) << i;
	}
	if (right != hinted) {
		/* A failure may be that of another block's bad sector. */
		op->failed_run = NULL;
	} else if (right != 0) {
		struct pac_port_counts *counts = &op->msg.port->counts;

		pac_store(&counts->hinted_reads, counts->hinted_reads + 1);
	}
	return op->run_failed ? 0 : right;
}

void
pac_read_blocks(struct pac_op *op)
{
	uint64_t stored = stored_blocks(op) & ~hinted_take(op);

	if (stored != 0) {
		pac_op_transfer(op, PAC_DEV_READ, stored, PAC_NEXT_VERIFY);
	} else {
		op->run_failed = false;
		pac_read_verify(op);
	}
}

/* The moment at which a block becomes trusted. Its plaintext goes to dst. */
static int
block_open(struct pac_op *op, uint32_t i, struct pac_iov_cursor *dst)
{
	if (op->entries[i].pblock == 0) {
		pac_iov_zero(dst, PAC_BLOCK_SIZE);
		return 0;
	}
	return pac_cipher_decrypt(op->path->cipher, &op->entries[i], op->block + i,
				  pac_op_ciphertext(op, i), dst);
}

/*
 * A read's plaintext goes to the client. For a partial write it stays in private memory, to be
 * merged. For a rewrite it is encrypted again at once.
 */
static int
block_deliver(struct pac_op *op, uint32_t i, struct pac_iov_cursor *client)
{
	struct iovec iov = { pac_op_edge(op, i), PAC_BLOCK_SIZE };
	struct pac_iov_cursor edge = { .iov = &iov }, again = edge;
	uint32_t offset = 0, length = op->io != NULL ? pac_op_part(op, i, &offset) : 0;
	int rc;

	if (length == PAC_BLOCK_SIZE) {
		return block_open(op, i, client);
	}
	PAC_INJECT("merge-privately", iov.iov_base = pac_op_ciphertext(op, i));
	rc = block_open(op, i, &edge);
	PAC_INJECT("merge-privately", memcpy(pac_op_edge(op, i), iov.iov_base, PAC_BLOCK_SIZE));
	if (rc == 0 && op->kind == PAC_OP_READ) {
		pac_iov_scatter(client, pac_op_edge(op, i) + offset, length);
	} else if (PAC_MUTATE("rewrite-verifies", rc == 0, true) && op->kind == PAC_OP_REWRITE) {
		rc = pac_write_block(op, i, &again);
	}
	return rc;
}

/* A client's op stops at the first block that fails. A task's op lists every mismatch. */
static int
blocks_deliver(struct pac_op *op, uint64_t *mismatches)
{
	struct pac_iov_cursor client = op->cursor;
	uint32_t i;

	/* Load the keys after the lookup, so that they are no older than the entries. */
	PAC_OMIT("readers-follow-keys",
		 pac_cipher_follow(op->path->cipher, pac_load(&op->path->sb->keys)));
	PAC_FOREACH_BIT(i, op->wanted) {
		int rc = block_deliver(op, i, &client);

		*mismatches |= (uint64_t)(rc == -EBADMSG) << i;
		if (rc != 0 && (rc != -EBADMSG || op->io != NULL)) {
			return rc;
		}
	}
	if (op->kind == PAC_OP_VERIFY) {
		op->verified |= op->wanted & ~*mismatches;
		op->wanted = *mismatches;
	}
	return *mismatches != 0 ? -EBADMSG : 0;
}

void
pac_read_verify(struct pac_op *op)
{
	uint64_t mismatches = 0;
	int rc = op->run_failed ? -EIO : blocks_deliver(op, &mismatches);

	if (rc == 0 && (op->kind == PAC_OP_READ || op->kind == PAC_OP_VERIFY)) {
		op->path->ops->end(op, 0);
	} else if (rc == 0 && op->kind == PAC_OP_REWRITE) {
		pac_write_submit(op);
	} else if (rc == 0) {
		pac_write_encrypt(op);
	} else if (!op->retried) {
		op->retried = true;
		pac_read_lookup(op);
	} else if (rc == -EBADMSG) {
		op->suspect = mismatches;
		op->missing = op->wanted;
		pac_op_post(op, PAC_MSG_LOOKUP, PAC_NEXT_BUFFER);
	} else {
		pac_op_abandon(op, rc);
	}
}
