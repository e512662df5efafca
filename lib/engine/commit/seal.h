/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Sealing: wait for the records up to the target, flush the bases, write the anchor record. I/O
 * goes on meanwhile, and flushes that arrive share the next seal. The update thread owns this.
 */

#ifndef PAC_SEAL_H
#define PAC_SEAL_H

#include "engine/journal/journal.h"
#include "engine/pac.h"
#include "engine/runtime/op.h"

enum pac_sealer_state {
	PAC_SEALER_IDLE,
	/* Wait for the records being written, so that their flushes need no second seal. */
	PAC_SEALER_GATHER,
	PAC_SEALER_JOURNAL,
	PAC_SEALER_FLUSH,
	PAC_SEALER_ANCHOR,
};

struct pac_sealer {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_anchor_client *anchor;
	struct pac_journal *journal;
	struct pac_space *space;
	struct pac_ceiling *ceiling;
	struct pac_reuse *reuse;
	struct pac_allocator *allocator;
	struct pac_admission *admission;
	struct pac_checkpointer *checkpointer;
	struct pac_owner *owner;

	enum pac_sealer_state state;
	uint64_t gather_seq;
	struct pac_mark target;
	/* A lower bound on the admitted blocks of data up to the target. */
	uint64_t target_written;
	bool with_checkpoint;
	uint64_t flush;
	uint64_t started;
	/* When the flush ended, and the wait for the anchor began; PAC_NEVER before that. */
	uint64_t flushed;

	uint64_t sealed_entries;
	/* A lower bound on the admitted blocks of data that are sealed. */
	uint64_t sealed_written;
	/* When the oldest record of the running seal, and the oldest after it, was published. */
	uint64_t target_since;
	uint64_t rest_since;
	/* Until this time, flushes ask for no checkpoint while a zeroing is under way. */
	uint64_t zeroing_until;
	bool close_journal;

	/* Both queues are in the order of their targets. */
	struct pac_msg_queue flushes;
	STAILQ_HEAD(, pac_request) requests;
	/* The target of the latest flush. */
	uint64_t flush_seq;
	/* The latest record that somebody else waits to see sealed. */
	uint64_t wanted;

	/* The anchor has taken a seal since the open began. */
	bool has_sealed;
	uint64_t seals;
	/* A seal's latency is its time for the bases plus its time for the anchor. */
	uint64_t disk_last_us;
	uint64_t disk_total_us;
	uint64_t anchor_last_us;
	uint64_t anchor_total_us;
	uint64_t latency_max_us;
};

void pac_seal_init(struct pac_sealer *sealer);
bool pac_seal_poll(struct pac_sealer *sealer);

/* Answer a channel's flush once everything published by now is sealed. */
void pac_seal_flush(struct pac_sealer *sealer, struct pac_msg *msg);

/* Whether the timed seal is so late that changes must wait for it. */
bool pac_seal_is_overdue(const struct pac_sealer *sealer);

/* Whether everything that is published is sealed. */
bool pac_seal_is_current(const struct pac_sealer *sealer);

/* As pac_volume_seal(). */
void pac_seal_request(struct pac_sealer *sealer, struct pac_request *req);

/* Ask for a seal of all that is published. */
static inline void
pac_seal_want(struct pac_sealer *sealer)
{
	sealer->wanted = sealer->journal->published.position.seq;
}

/* Seal now, and mark the journal closed: no record after the seal is ever replayed. */
static inline void
pac_seal_close_journal(struct pac_sealer *sealer)
{
	sealer->close_journal = true;
}

#endif
