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

#include "engine/keys.h"
#include "engine/pac.h"
#include "engine/record.h"
#include "engine/stock.h"
#include "engine/tree.h"

enum pac_msg_type {
	PAC_MSG_LOOKUP, /* find the entries of the blocks in missing */
	PAC_MSG_PLACES, /* the stock was too short: grant places, in turn */
	PAC_MSG_COMMIT, /* the data is written: journal and publish the entries */
	PAC_MSG_ZERO, /* journal and publish zero entries */
	PAC_MSG_RESERVE, /* reserve the blocks, and answer once their last change is published */
	PAC_MSG_ABANDON, /* the op has failed: account for it */
	PAC_MSG_FLUSH, /* not an op: seal what is published */
	PAC_MSG_LEAVE, /* not an op, and not answered: free the channel */
};

struct pac_msg {
	enum pac_msg_type type;
	/* In a reply: 0, an error that ends the op, or -EAGAIN for a write to be redone. */
	int status;
	/* NULL for a job, which is on the update thread itself. */
	struct pac_channel *channel;
	/* The record that it waits for, on the update thread. */
	uint64_t seq;
	STAILQ_ENTRY(pac_msg) link;
};
STAILQ_HEAD(pac_msg_queue, pac_msg);

/* One I/O to neighbouring places. */
struct pac_run {
	struct pac_dev_io dev_io;
	struct pac_op *op;
};

/* Bit i of a mask, and element i of an array, stand for block + i. */
struct pac_op {
	struct pac_msg msg PAC_OWN_LINE;
	uint64_t block;
	uint64_t count; /* more than PAC_CHANGE_BLOCKS only for a change to zeroes */
	bool has_places;
	/* Its I/O is sealed before it completes. */
	bool durable;
	/* The number of the volume key that it encrypted with. */
	uint32_t key_number;
	/* The count of the bases' resets, from before it wrote. */
	uint64_t resets;
	/* The blocks that it covers in part, and so must read before it writes. */
	uint64_t partial;
	/* How many entries had been published before it looked those blocks up. */
	uint64_t seen;
	/* Those that it reads, and then those that it writes. */
	struct pac_entry entries[PAC_CHANGE_BLOCKS];

	/* For PAC_MSG_LOOKUP. A suspect failed verification against suspect_entry. */
	uint64_t missing;
	uint64_t suspect;
	struct pac_entry suspect_entry;
	/* The flusher's epoch, as of some time before its last read. */
	uint64_t epoch;
	struct pac_fetch fetch;
	/* It was sampled to warm the tree; it continues a sequential read that needs leaves soon.
	 */
	bool sampled;
	bool prefetch;
	/* No other change to its blocks is admitted until it ends. */
	bool reserved;
	LIST_ENTRY(pac_op) reservation;

	struct pac_io *io PAC_OWN_LINE;
	/* The client's bytes: where they start, how far into the first block, and how many. */
	struct pac_iov_cursor cursor;
	uint32_t head;
	uint32_t length;
	/* The blocks that it reads, and whether a first try has failed. */
	uint64_t wanted;
	bool retried;
	bool writing; /* its runs are writes */
	uint32_t round; /* the channel's, when they started */
	/* DMA memory, with a block for each of its own. It never holds plaintext. */
	uint8_t *buffer;
	uint32_t runs_in_flight;
	bool run_failed;
	const struct pac_dev_io *failed_run;
	/* How often it has failed on a base that answered other I/O. */
	uint8_t strikes;

	uint64_t places[PAC_CHANGE_BLOCKS];
	struct iovec iovs[PAC_CHANGE_BLOCKS];
	struct pac_run runs[PAC_CHANGE_BLOCKS];
};

STAILQ_HEAD(pac_io_queue, pac_io);

struct pac_channel {
	/* Constant. */
	struct pac_volume *vol;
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
	/* True during a lookup. The update thread reads it before it moves the tables. */
	bool looking;
	uint64_t cache_hits; /* the update thread reads it */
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

	struct pac_stock stocks[PAC_STOCKS];

	/* The update thread's. */
	struct pac_channel *next PAC_OWN_LINE;
	struct pac_msg_queue replies;
	struct pac_channel *next_with_replies;
	/* The places that it is known to have taken since each stock was last filled. */
	uint32_t spent[PAC_STOCKS];
};

static inline struct pac_op *
pac_op_of(struct pac_msg *msg)
{
	return PAC_OWNER(msg, struct pac_op, msg);
}

/* Whether a block that it reads was given up by a repair. */
static inline bool
pac_op_wants_lost(const struct pac_op *op)
{
	uint32_t i;

	PAC_FOREACH_BIT(i, op->wanted) {
		if (op->entries[i].place == PAC_PLACE_LOST) {
			return true;
		}
	}
	return false;
}

/* Take the first message off a queue, or return NULL. */
static inline struct pac_msg *
pac_msg_pop(struct pac_msg_queue *queue)
{
	struct pac_msg *msg = STAILQ_FIRST(queue);

	if (msg != NULL) {
		STAILQ_REMOVE_HEAD(queue, link);
	}
	return msg;
}

/* channel.c */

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
	return op->msg.channel->edges[i != 0];
}

/* The part of block i that is the client's: its offset in the block, and its length. */
static inline uint32_t
pac_op_part(const struct pac_op *op, uint32_t i, uint32_t *offset)
{
	*offset = i == 0 ? op->head : 0;
	return PAC_MIN(op->head + op->length - i * PAC_BLOCK_SIZE, PAC_BLOCK_SIZE) - *offset;
}

#endif
