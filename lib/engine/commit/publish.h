/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Publishing puts a journal record's entries in the pending table, where reads find them, and
 * completes the record's writes. The update thread owns this.
 *
 * A record is published once it and all earlier records are written, with all their data; with
 * write_back, as soon as it is closed. With update_mode=sync, its writes also wait until its
 * entries are in the tree.
 */

#ifndef PAC_PUBLISH_H
#define PAC_PUBLISH_H

#include "engine/runtime/op.h"

struct pac_publisher {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_reuse *reuse;
	struct pac_checkpointer *checkpointer;
	struct pac_sealer *sealer;
	struct pac_owner *owner;

	/* The tickets of ops that are answered when their record is published. */
	struct pac_msg_queue waiting;
	/* The last record with a change that was failed before it was published. */
	uint64_t abandoned;

	/* The last record written at lag_since, if it has waited for data since; else 0. */
	uint64_t lagging;
	uint64_t lag_since;
	/* Nothing is published until the records up to barrier are written, and then flushed. */
	uint64_t barrier;
	uint64_t barrier_flush;
	uint64_t withdrawals;
};

void pac_publish_init(struct pac_publisher *publisher);
bool pac_publish_poll(struct pac_publisher *publisher);

/* Answer an op with status once everything appended to the journal so far is published. */
void pac_publish_wait(struct pac_publisher *publisher, struct pac_op *op, int status);

/* Take an announced write out of the journal. Its next message is served as if it had no other. */
void pac_publish_withdraw(struct pac_publisher *publisher, struct pac_op *op);

/* Put a verified record's changes in the pending table. */
void pac_publish_record(struct pac_publisher *publisher, const struct pac_record *record);

#endif
