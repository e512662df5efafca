/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A reactor's access to a volume. It cuts each I/O into ops of at most 128 KiB, and does their
 * crypto and data I/O. For the rest an op travels to the update thread as a message, and back;
 * whichever thread has it owns all of it.
 *
 *   read    look up entries -> read the places -> decrypt and verify
 *   write   take places -> encrypt -> write the places -> COMMIT
 *   a write of part of a block reads that block, as above, before it encrypts
 *
 * An op takes places first and a buffer second, and one that holds a buffer waits only for a
 * device, so ops cannot wait for each other in a circle.
 */

#ifndef PAC_CHANNEL_H
#define PAC_CHANNEL_H

#include "engine/mapping/lookup.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

STAILQ_HEAD(pac_io_queue, pac_io);

struct pac_channel {
	/* Constant. */
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	const struct pac_lookup *lookup;
	void *ctx;
	struct pac_op *ops;
	uint8_t *buffers;

	/* The reactor's. */
	struct pac_cipher *cipher PAC_OWN_LINE;
	uint64_t next_nonce;
	uint64_t nonces_end;
	uint64_t dice;
	/* Where the last read ended, and how many blocks led up to there without a gap. */
	uint64_t read_end;
	uint64_t read_streak;
	struct pac_msg_queue free_ops;
	/* Changes may wait for long, so they leave some ops to reads. */
	uint32_t changes_allowed;
	/* And large changes to zeroes, which take longest, leave most of those to the others. */
	uint32_t zeroings_allowed;
	struct pac_io_queue reads;
	struct pac_io_queue changes;
	struct pac_io_queue zeroings;
	/* A bit for each free block of the buffers. */
	uint64_t free_buffers[64];
	struct pac_msg_queue buffer_waiters;
	/* One flush is with the update thread at a time, for the I/Os that came before it left. */
	struct pac_io_queue flushing;
	struct pac_io_queue to_flush;
	/*
	 * It leaves behind the data writes that were in flight, so that one seal serves the flushes
	 * that follow those too. Writes started in an earlier round are the ones that it waits for.
	 */
	uint32_t round;
	uint32_t writes_in_round;
	uint32_t writes_ahead;
	bool flush_held;

	/* The plaintext of one op's first and last block, from decrypting until merging. */
	uint8_t edges[2][PAC_BLOCK_SIZE] PAC_OWN_LINE;

	struct pac_msg flush PAC_OWN_LINE;
	struct pac_msg leave;

	struct pac_port port;
};

static inline struct pac_channel *
pac_channel_of(const struct pac_msg *msg)
{
	return PAC_OWNER(msg->port, struct pac_channel, port);
}

/* channel.c */

/* Returns NULL without memory. */
struct pac_channel *pac_channel_create(struct pac_runtime *rt, const struct pac_lookup *lookup,
				       void *channel_ctx);

/* Send an op to the update thread. */
void pac_op_post(struct pac_op *op, enum pac_msg_type type);

/* Go on to read or to encrypt once the op has a buffer for its blocks; perhaps at once. */
void pac_op_need_buffer(struct pac_op *op);
void pac_op_drop_buffer(struct pac_op *op);

/* Read or write the blocks in mask, between the op's buffer and the places in op->entries. */
void pac_op_transfer(struct pac_op *op, enum pac_dev_io_type type, uint64_t mask);

/* End an op that the update thread knows nothing more about. */
void pac_op_end(struct pac_op *op, int status);

/* Fail an op by way of the update thread. */
void pac_op_abandon(struct pac_op *op, int status);

/* On the update thread, once the channel has left. */
void pac_channel_free(struct pac_channel *ch);

/* read.c: these serve reads, and the reading that a write of part of a block begins with. */
void pac_read_start(struct pac_op *op);
void pac_read_lookup(struct pac_op *op);
void pac_read_found(struct pac_op *op);
void pac_read_buffered(struct pac_op *op);
void pac_read_transferred(struct pac_op *op);

/* write.c */
void pac_write_start(struct pac_op *op);
void pac_write_placed(struct pac_op *op);
void pac_write_encrypt(struct pac_op *op);
void pac_write_transferred(struct pac_op *op);

static inline uint8_t *
pac_op_ciphertext(const struct pac_op *op, uint32_t i)
{
	return op->buffer + i * PAC_BLOCK_SIZE;
}

/* Private memory for a block that the op covers in part. */
static inline uint8_t *
pac_op_edge(const struct pac_op *op, uint32_t i)
{
	return pac_channel_of(&op->msg)->edges[i != 0];
}

/* The part of block i that is the client's: its offset in the block, and its length. */
static inline uint32_t
pac_op_part(const struct pac_op *op, uint32_t i, uint32_t *offset)
{
	*offset = i == 0 ? op->head : 0;
	return PAC_MIN(op->head + op->length - i * PAC_BLOCK_SIZE, PAC_BLOCK_SIZE) - *offset;
}

#endif
