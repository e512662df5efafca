/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The allocator hands physical blocks to channels. The update thread owns this.
 *
 * While blocks are plentiful, each channel has pools of them. When a write finds too few, all pools
 * are recalled, and writes are served in order, each in full, as applying and sealing free blocks.
 * Only the blocks beneath the ceiling count.
 */

#ifndef PAC_ALLOCATOR_H
#define PAC_ALLOCATOR_H

#include "engine/pac.h"
#include "engine/runtime/dispatch.h"

struct pac_allocator {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_outage *outage;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_ceiling *ceiling;

	struct pac_msg_queue waiting;
	/* Writes that failed while a reset was running. That reset may not cancel them. */
	struct pac_msg_queue failed;
	STAILQ_HEAD(, pac_request) resets;
	bool reset_failed;
	/* Until this time, large writes count as recent. */
	uint64_t large_writes_until;
};

void pac_alloc_init(struct pac_allocator *allocator);
bool pac_alloc_poll(struct pac_allocator *allocator);

/* Count an op's physical blocks against its channel's pool, and refill the pool when due. */
void pac_alloc_refill(struct pac_allocator *allocator, const struct pac_op *op);

/* Take back a channel's pools, or every channel's. */
void pac_alloc_recall(struct pac_allocator *allocator, struct pac_port *port);
void pac_alloc_recall_all(struct pac_allocator *allocator);

/* Quarantine the physical blocks of a write that the base failed, and answer the write. */
void pac_alloc_write_failed(struct pac_allocator *allocator, struct pac_op *op);

/* Whether the applier should hurry. Applying entries is what finds most replaced blocks. */
bool pac_alloc_wants_apply(const struct pac_allocator *allocator);

/* Whether a seal is worth its cost for the physical blocks that it frees. */
bool pac_alloc_wants_seal(const struct pac_allocator *allocator);

/* Queue a PAC_MSG_PBLOCKS. */
static inline void
pac_alloc_receive(struct pac_allocator *allocator, struct pac_op *op)
{
	STAILQ_INSERT_TAIL(&allocator->waiting, &op->msg, link);
}

/* As pac_volume_reset(). */
void pac_alloc_reset(struct pac_allocator *allocator, struct pac_request *req);

/* Whether a failed write may still land, as no reset has cancelled it: on one base, or on any. */
bool pac_alloc_has_late_writes_on(const struct pac_allocator *allocator, enum pac_dev dev);
bool pac_alloc_has_late_writes(const struct pac_allocator *allocator);

/* Ask for a reset of each base on which a failed write can still land. */
void pac_alloc_cancel_late_writes(struct pac_allocator *allocator);

#endif
