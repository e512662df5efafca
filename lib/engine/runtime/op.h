/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An op is one piece of an I/O, of at most 128 KiB. An op travels between its reactor and the
 * update thread as a message, and whichever thread has the op owns all its fields.
 *
 * The op's own I/O may overlap a message, in an announced write and in a hinted read. The fields
 * from path on then stay with the reactor. In an announced write so does msg, and the
 * update thread only reads the rest, apart from the ticket.
 */

#ifndef PAC_OP_H
#define PAC_OP_H

#include "engine/ondisk/record.h"

#include <sys/queue.h>

struct pac_path;

enum pac_msg_type {
	PAC_MSG_LOOKUP, /* find the entries of the blocks in missing */
	PAC_MSG_PBLOCKS, /* the pool was too short: allocate physical blocks, in turn */
	PAC_MSG_ANNOUNCE, /* not answered: the data is being written, so journal the entries now */
	PAC_MSG_COMMIT, /* the data is written: journal the entries if need be, and publish them */
	PAC_MSG_ZERO, /* journal and publish zero entries */
	PAC_MSG_LOCK, /* take a range lock; answer once earlier changes to it are published */
	PAC_MSG_ABANDON, /* the op has failed: account for it */
	PAC_MSG_FLUSH, /* not an op: seal what is published */
	PAC_MSG_SCATTERED, /* not an op, and not answered: the port lists scattered chunks */
	PAC_MSG_LEAVE, /* not an op, and not answered: free the channel */
};

/* Besides 0 and the errors that end an op, a reply can have these. */
#define PAC_OP_REDO	 (-EAGAIN) /* a write starts again, and keeps its physical blocks */
#define PAC_OP_POSTPONED (-ECANCELED) /* a task's op ends, and its blocks are not to blame */

/* A set of a channel's messages, with a bit for each number. */
struct pac_msg_set {
	uint64_t words[3];
};

struct pac_msg {
	enum pac_msg_type type;
	int status;
	/* NULL for a task's op, which runs on the update thread. Its reply only sets answered. */
	struct pac_port *port;
	bool answered;
	/* Among the channel's messages that get a reply. */
	uint8_t number;
	/* The journal record that the message waits for, on the update thread. */
	uint64_t seq;
	STAILQ_ENTRY(pac_msg) link;
	/* In a reply that the host delivers: all the messages that come back with it. */
	struct pac_msg_set replies;
};

STAILQ_HEAD(pac_msg_queue, pac_msg);

/* A request for a leaf. The caller sets leaf, done and arg, and the tree serves it. */
struct pac_fetch {
	uint64_t leaf;
	/* Status is 0, with the leaf cached during the call, -EBADMSG or -EIO. May fetch again. */
	void (*done)(struct pac_fetch *fetch, int status);
	void *arg;

	/* The lowest page reached so far, pinned. After a failure, the one that has failed. */
	struct pac_frame *frame;
	STAILQ_ENTRY(pac_fetch) link;
};

/* One I/O to neighbouring physical blocks. */
struct pac_run {
	struct pac_dev_io dev_io;
	struct pac_op *op;
};

enum pac_op_kind {
	PAC_OP_READ,
	PAC_OP_WRITE,
	PAC_OP_ZERO,
	/* These two are for tasks: the plaintext is dropped, or is encrypted again. */
	PAC_OP_VERIFY,
	PAC_OP_REWRITE,
};

/* What an op does once the reply, the buffer or the I/O that it waits for has come. */
enum pac_op_step {
	PAC_NEXT_LOCK, /* a rewrite has its physical blocks, and takes a range lock */
	PAC_NEXT_PREPARE, /* a write has its physical blocks, and looks up what it must read */
	PAC_NEXT_BUFFER, /* the entries are known */
	PAC_NEXT_READ,
	PAC_NEXT_VERIFY,
	PAC_NEXT_ENCRYPT,
	PAC_NEXT_COMMIT,
	PAC_NEXT_END,
};

/* How far a write's announcement has come, until the write is answered or withdrawn. */
enum pac_announcement {
	PAC_ANNOUNCEMENT_NONE,
	PAC_ANNOUNCEMENT_QUEUED,
	PAC_ANNOUNCEMENT_JOURNALED,
	PAC_ANNOUNCEMENT_CONFIRMED,
};

/*
 * Bit i of a mask, and element i of an array, stand for block + i.
 *
 * The fields are grouped by the thread that writes them. For a usual write, only the request and
 * the entries pass from one core to the other.
 */
struct pac_op {
	struct pac_msg msg PAC_OWN_LINE;

	/* The request. */
	uint64_t block PAC_OWN_LINE;
	uint64_t count; /* more than PAC_CHANGE_BLOCKS only for a change to zeroes */
	/* The value of pac_shared.resets before the op wrote. */
	uint64_t resets;
	/* The blocks that the op covers only in part, and so must read before it writes. */
	uint64_t partial;
	/* For PAC_MSG_LOOKUP. A suspect block has failed verification against its entry. */
	uint64_t missing;
	uint64_t suspect;
	/* The key_number of the volume key that the op encrypted with. */
	uint32_t key_number;
	/* The op has reserved physical blocks. A confirmed write leaves this set. */
	bool has_pblocks;
	/* The client's I/O completes only after a seal. */
	bool durable;
	/* The op was sampled to warm a DMT; it continues a sequential read that needs leaves. */
	bool sampled;
	bool prefetch;
	/* The op holds a range lock: no other change to its blocks is admitted until it ends. */
	bool locked;
	/* The entries of the blocks that the op reads, and later of the blocks that it writes. */
	struct pac_entry entries[PAC_CHANGE_BLOCKS] PAC_OWN_LINE;

	/* How many entries had been published before the op looked up the blocks that it reads. */
	uint64_t seen;
	/* The flusher's count of rewrites, from some time before the op's last read. */
	uint64_t rewrites;

	/*
	 * Only the update thread writes these. The ticket is the op's PAC_MSG_ANNOUNCE, and then
	 * its place among the ops that wait to be published.
	 */
	struct pac_msg ticket PAC_OWN_LINE;
	enum pac_announcement announcement;
	struct pac_fetch fetch;
	LIST_ENTRY(pac_op) lock;

	struct pac_path *path PAC_OWN_LINE;
	enum pac_op_step next;
	enum pac_op_kind kind;
	/* NULL for a task's op. */
	struct pac_io *io;
	/* The client's bytes: where they start, how far into the first block, and how many. */
	struct pac_iov_cursor cursor;
	uint32_t head;
	uint32_t length;
	/* The blocks that the op reads, and whether they have failed verification once. */
	uint64_t wanted;
	bool retried;
	/* For PAC_OP_VERIFY: the blocks that have passed, and so have left wanted. */
	uint64_t verified;
	/* The blocks that a read fetches from the places in pblocks, while it awaits a reply. */
	uint64_t hinted;
	bool awaits_reply;
	bool writing; /* the runs are writes */
	uint32_t round; /* the channel's round when the runs started */
	/* DMA memory, with room for each of the op's blocks. It never holds plaintext. */
	uint8_t *buffer;
	/* The blocks that the buffer takes in its unit of the channel's memory. */
	uint64_t buffer_blocks;
	uint32_t runs_in_flight;
	bool run_failed;
	const struct pac_dev_io *failed_run;
	/* How often the op has failed on a base that answered other I/O. */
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

static inline struct pac_op *
pac_op_of_ticket(struct pac_msg *ticket)
{
	return PAC_OWNER(ticket, struct pac_op, ticket);
}

/* The bytes of the request and of its first count entries, from op->block on. */
static inline size_t
pac_op_request_size(uint64_t count)
{
	return offsetof(struct pac_op, entries) - offsetof(struct pac_op, block) +
	       PAC_MIN(count, PAC_CHANGE_BLOCKS) * sizeof(struct pac_entry);
}

static inline void
pac_msg_set_add(struct pac_msg_set *set, const struct pac_msg *msg)
{
	set->words[msg->number / 64] |= 1ULL << msg->number % 64;
}

/* Whether the op reads a lost block. */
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
