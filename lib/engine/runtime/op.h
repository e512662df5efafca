/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An op is one piece of an I/O, of at most 128 KiB. It travels between its reactor and the update
 * thread as a message, and whichever thread has it owns all of it.
 */

#ifndef PAC_OP_H
#define PAC_OP_H

#include "engine/ondisk/record.h"

#include <sys/queue.h>

struct pac_path;

enum pac_msg_type {
	PAC_MSG_LOOKUP, /* find the entries of the blocks in missing */
	PAC_MSG_PBLOCKS, /* the stock was too short: grant places, in turn */
	PAC_MSG_COMMIT, /* the data is written: journal and publish the entries */
	PAC_MSG_ZERO, /* journal and publish zero entries */
	PAC_MSG_LOCK, /* reserve the blocks, and answer once their last change is published */
	PAC_MSG_ABANDON, /* the op has failed: account for it */
	PAC_MSG_FLUSH, /* not an op: seal what is published */
	PAC_MSG_LEAVE, /* not an op, and not answered: free the channel */
};

/* Besides 0 and the errors that end an op, a reply can have these. */
#define PAC_OP_REDO	 (-EAGAIN) /* a write starts again, with the places that it has */
#define PAC_OP_POSTPONED (-ECANCELED) /* a task's op ends, and its blocks are not to blame */

struct pac_msg {
	enum pac_msg_type type;

	int status;
	/* NULL for a task's op, which is on the update thread itself. Its reply sets answered. */
	struct pac_port *port;
	bool answered;
	/* The record that it waits for, on the update thread. */
	uint64_t seq;
	STAILQ_ENTRY(pac_msg) link;
};

STAILQ_HEAD(pac_msg_queue, pac_msg);

/* A request for a leaf. The caller sets leaf, done and arg, and the tree serves it. */
struct pac_fetch {
	uint64_t leaf;
	/* With 0, the leaf is cached during the call. Else -EBADMSG or -EIO. May fetch again. */
	void (*done)(struct pac_fetch *fetch, int status);
	void *arg;

	/* The lowest page reached so far, pinned. After a failure, the one that has failed. */
	struct pac_frame *frame;
	STAILQ_ENTRY(pac_fetch) link;
};

/* One I/O to neighbouring places. */
struct pac_run {
	struct pac_dev_io dev_io;
	struct pac_op *op;
};

enum pac_op_kind {
	PAC_OP_READ,
	PAC_OP_WRITE,
	PAC_OP_ZERO,
	/* A task's kinds have no client: the plaintext is dropped, or is encrypted again. */
	PAC_OP_VERIFY,
	PAC_OP_REWRITE,
};

/* What an op does once the reply, the buffer or the I/O that it waits for has come. */
enum pac_op_step {
	PAC_NEXT_LOCK, /* a rewrite has its places, and reserves its blocks */
	PAC_NEXT_PREPARE, /* a write has its places, and looks up the blocks that it must read */
	PAC_NEXT_BUFFER, /* the entries are known */
	PAC_NEXT_READ,
	PAC_NEXT_VERIFY,
	PAC_NEXT_ENCRYPT,
	PAC_NEXT_COMMIT,
	PAC_NEXT_END,
};

/* Bit i of a mask, and element i of an array, stand for block + i. */
struct pac_op {
	struct pac_msg msg PAC_OWN_LINE;
	enum pac_op_step next;
	uint64_t block;
	uint64_t count; /* more than PAC_CHANGE_BLOCKS only for a change to zeroes */
	bool has_pblocks;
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

	/* For PAC_MSG_LOOKUP. A suspect block has failed verification against its entry. */
	uint64_t missing;
	uint64_t suspect;

	/* The flusher's epoch, as of some time before its last read. */
	uint64_t rewrites;
	struct pac_fetch fetch;
	/* It was sampled to warm the tree; it continues a sequential read that needs leaves soon.
	 */
	bool sampled;
	bool prefetch;
	/* No other change to its blocks is admitted until it ends. */
	bool locked;
	LIST_ENTRY(pac_op) lock;

	struct pac_path *path PAC_OWN_LINE;
	enum pac_op_kind kind;
	/* NULL for a task's op. */
	struct pac_io *io;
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
	uint8_t failed_tries;

	uint64_t pblocks[PAC_CHANGE_BLOCKS];
	struct iovec iovs[PAC_CHANGE_BLOCKS];
	struct pac_run runs[PAC_CHANGE_BLOCKS];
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
		if (op->entries[i].pblock == PAC_PBLOCK_LOST) {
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

#endif
