/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Admission: the order in which changes enter the journal, and when they have to wait. The
 * update thread owns this.
 *
 * A write of part of a block is conditional. If the block has changed since the write read it,
 * the write is redone, with a reservation on its blocks that makes the second try the last.
 *
 * A large change to zeroes enters in pieces. It takes turns with the other changes, and whenever
 * it has to wait for a seal it leaves them room to go on.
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

	struct pac_msg_queue queue;
	/* Large changes to zeroes, of which only the first is worked on, and whose turn is next. */
	struct pac_msg_queue zeroings;
	bool zeroing_next;

	/* The blocks of all admitted writes. */
	uint64_t written;

	/* The watermarks in entries. Once throttled, changes wait for the low one. */
	uint32_t high;
	uint32_t low;
	bool throttled;
	uint64_t throttles;

	/*
	 * By block number, modulo a power of two: the journal's entry count after the latest
	 * change. Blocks that share an element cost a needless redo at worst. NULL if all writes
	 * are whole.
	 */
	uint64_t *changed_at;
	uint32_t changed_mask;
	LIST_HEAD(, pac_op) locks;
	/* Changes that overlap a reservation. */
	struct pac_msg_queue deferred;
};

/* Changes to zeroes wait for a seal once so many runs of replaced places do. */
static inline uint32_t
pac_admit_discard_limit(const struct pac_limits *limits)
{
#ifdef PAC_SIM
	/* Its volumes hold few blocks. */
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

/* Whether changes will soon have to wait, or already do, for lack of a seal. */
bool pac_admit_wants_seal(const struct pac_admission *admission);

/* End an op's reservation. */
void pac_admit_unlock(struct pac_admission *admission, struct pac_op *op);

#endif
