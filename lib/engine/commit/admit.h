/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Admission: the order in which changes enter the journal, and when they have to wait. The update
 * thread owns this.
 *
 * A write is announced while its data is being written. If it can enter the journal at once, it
 * does, and takes one trip to the base. Otherwise it waits its turn once its data is written.
 *
 * A write of part of a block is conditional. If the block has changed since the write read it, the
 * write is redone under a range lock, which makes the second try the last.
 *
 * A zeroing, which is a large discard, enters in pieces. It takes turns with the other changes, and
 * leaves them room to go on whenever it has to wait for a seal.
 */

#ifndef PAC_ADMIT_H
#define PAC_ADMIT_H

#include "engine/runtime/op.h"

struct pac_admission {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_reuse *reuse;
	struct pac_allocator *allocator;
	struct pac_lookup *lookup;
	struct pac_publisher *publisher;
	struct pac_checkpointer *checkpointer;
	struct pac_sealer *sealer;

	/* The tickets of writes that were announced since the last poll. */
	struct pac_msg_queue announced;
	struct pac_msg_queue queue;
	/* Only the first zeroing is worked on. zeroing_next says that it goes before queue. */
	struct pac_msg_queue zeroings;
	bool zeroing_next;

	/* How many blocks of data have entered the journal; and how many were written, for good. */
	uint64_t written;
	uint64_t confirmed;

	/* The watermarks, in entries. Once throttled, changes wait for the backlog to reach low. */
	uint32_t high;
	uint32_t low;
	bool throttled;
	uint64_t throttles;

	/*
	 * The journal's entry count after each block's latest change, at block & changed_mask.
	 * Blocks that share an element cost a needless redo at worst. NULL if no write is partial.
	 */
	uint64_t *changed_at;
	uint32_t changed_mask;
	LIST_HEAD(, pac_op) locks;
	/* Changes that overlap a range lock. */
	struct pac_msg_queue deferred;
};

/* Discards wait for a seal once this many runs of replaced blocks are waiting to be freed. */
static inline uint32_t
pac_admit_discard_limit(const struct pac_limits *limits)
{
#ifdef PAC_SIM
	/* The simulator's volumes hold few blocks. */
	return limits->unsealed_blocks / 2;
#else
	return 16 * limits->unsealed_blocks;
#endif
}

/* Returns false without memory. */
bool pac_admit_init(struct pac_admission *admission);
void pac_admit_fini(struct pac_admission *admission);
void pac_admit_set_watermarks(struct pac_admission *admission, const struct pac_tuning *tuning);
bool pac_admit_poll(struct pac_admission *admission);

/* Queue a PAC_MSG_COMMIT, a PAC_MSG_ZERO or a PAC_MSG_LOCK. */
void pac_admit_receive(struct pac_admission *admission, struct pac_op *op);

/* Take a PAC_MSG_ANNOUNCE. The write's next message is PAC_MSG_COMMIT or PAC_MSG_ABANDON. */
void pac_admit_announce(struct pac_admission *admission, struct pac_op *op);

/* Undo an op's announcement, if it has one. */
void pac_admit_withdraw(struct pac_admission *admission, struct pac_op *op);

/* Whether changes will soon have to wait, or already do, for lack of a seal. */
bool pac_admit_wants_seal(const struct pac_admission *admission);

/* Release an op's range lock. */
void pac_admit_unlock(struct pac_admission *admission, struct pac_op *op);

#endif
