/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The data path: the steps by which an op reads and verifies blocks, or encrypts and writes them.
 * Channels and background tasks both use it, and differ only in their pac_path_ops.
 *
 *   read, verify   look up entries -> read the physical blocks -> decrypt and verify
 *   write          take physical blocks -> encrypt -> write them -> commit
 *   rewrite        take physical blocks -> take a range lock -> read -> write, as above
 *
 * A write of part of a block reads that block, as above, before it encrypts.
 */

#ifndef PAC_PATH_H
#define PAC_PATH_H

#include "engine/shared.h"
#include "engine/mapping/lookup.h"

struct pac_path_ops {
	/*
	 * Send the op to the update thread. pac_op_replied() follows. A channel reads the hinted
	 * blocks meanwhile, or else clears op->hinted.
	 */
	void (*post)(struct pac_op *op);
	/* Only for channels: call pac_op_replied() later, without asking the update thread. */
	void (*defer)(struct pac_op *op);
	/* Give the op a buffer, perhaps at once. pac_op_resume() follows. */
	void (*buffer)(struct pac_op *op);
	/*
	 * Read or write the blocks in mask, between the op's buffer and the physical blocks that
	 * its entries name. Set run_failed on an error. pac_op_resume() follows.
	 */
	void (*transfer)(struct pac_op *op, enum pac_dev_io_type type, uint64_t mask);
	void (*end)(struct pac_op *op, int status);
};

/* What the ops of one thread share. */
struct pac_path {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	const struct pac_lookup *lookup;
	const struct pac_path_ops *ops;

	struct pac_cipher *cipher;
	uint64_t next_nonce;
	uint64_t nonces_end;
	/* The plaintext of one op's first and last block, from decrypting until merging. */
	uint8_t edges[2][PAC_BLOCK_SIZE] PAC_OWN_LINE;
};

/* path.c */

/* Returns false without memory. */
bool pac_path_init(struct pac_path *path, const struct pac_lookup *lookup,
		   const struct pac_path_ops *ops);
void pac_path_fini(struct pac_path *path);

/* Make a free op ready for count blocks. The caller sets its path, port and buffer. */
void pac_op_begin(struct pac_op *op, enum pac_op_kind kind, uint64_t block, uint64_t count);

/* Take the step in op->next. */
void pac_op_resume(struct pac_op *op);

/* Go on as the update thread's reply says. */
void pac_op_replied(struct pac_op *op);

/* Each of these makes the op wait, and names the step that follows. */

static inline void
pac_op_post(struct pac_op *op, enum pac_msg_type type, enum pac_op_step next)
{
	pac_update(op->msg.type, type);
	op->next = next;
	op->path->ops->post(op);
}

static inline void
pac_op_need_buffer(struct pac_op *op, enum pac_op_step next)
{
	op->next = next;
	op->path->ops->buffer(op);
}

static inline void
pac_op_transfer(struct pac_op *op, enum pac_dev_io_type type, uint64_t mask, enum pac_op_step next)
{
	op->next = next;
	op->run_failed = false;
	op->path->ops->transfer(op, type, mask);
}

/* Fail an op by way of the update thread. */
static inline void
pac_op_abandon(struct pac_op *op, int status)
{
	op->msg.status = status;
	pac_op_post(op, PAC_MSG_ABANDON, PAC_NEXT_END);
}

/* read.c */
void pac_read_lookup(struct pac_op *op);
void pac_read_found(struct pac_op *op);
void pac_read_blocks(struct pac_op *op);
void pac_read_verify(struct pac_op *op);

/* write.c */
void pac_write_prepare(struct pac_op *op);
void pac_write_encrypt(struct pac_op *op);
void pac_write_commit(struct pac_op *op);

/* Encrypt block i into the op's buffer, and make its entry. Returns 0 or -ENOMEM. */
int pac_write_block(struct pac_op *op, uint32_t i, struct pac_iov_cursor *src);

/* Write the op's blocks, once all of them are encrypted. */
void pac_write_submit(struct pac_op *op);

static inline uint8_t *
pac_op_ciphertext(const struct pac_op *op, uint32_t i)
{
	return op->buffer + i * PAC_BLOCK_SIZE;
}

/* Private memory for a block that the op covers in part. */
static inline uint8_t *
pac_op_edge(const struct pac_op *op, uint32_t i)
{
	return op->path->edges[i != 0];
}

/* The part of block i that is the client's: its offset in the block, and its length. */
static inline uint32_t
pac_op_part(const struct pac_op *op, uint32_t i, uint32_t *offset)
{
	*offset = i == 0 ? op->head : 0;
	return PAC_MIN(op->head + op->length - i * PAC_BLOCK_SIZE, PAC_BLOCK_SIZE) - *offset;
}

#endif
