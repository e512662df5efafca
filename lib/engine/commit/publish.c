/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/commit/publish.h"

#include "engine/alloc/reuse.h"
#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/commit/owner.h"
#include "engine/commit/seal.h"
#include "engine/device/flush.h"
#include "engine/runtime/runtime.h"

void
pac_publish_init(struct pac_publisher *publisher)
{
	STAILQ_INIT(&publisher->waiting);
}

void
pac_publish_wait(struct pac_publisher *publisher, struct pac_op *op, int status)
{
	op->msg.status = status;
	op->msg.seq = pac_journal_last(publisher->journal);
	STAILQ_INSERT_TAIL(&publisher->waiting, &op->msg, link);
}

void
pac_publish_record(struct pac_publisher *publisher, const struct pac_record *record)
{
	const struct pac_change *change = NULL;
	bool early = pac_reuse_is_early(publisher->reuse);
	struct pac_overridden old;

	while ((change = pac_record_next(record, change)) != NULL) {
		bool zero = change->type == PAC_CHANGE_ZERO;

		pac_pending_put(publisher->pending, change->block, change->count,
				zero ? NULL : change->entries, record->seq,
				PAC_MUTATE("running-seal-claims",
					   publisher->sealer->target.position.seq,
					   publisher->sb->anchored.sealed.seq),
				&old);
		for (uint32_t i = 0; i < old.count; i++) {
			/* No seal will hold an unclaimed entry, so its block can go at once. */
			uint64_t free_at = early && old.unclaimed >> i & 1 ? 0 : record->seq;

			if (free_at == 0 && publisher->space->started) {
				PAC_OMIT("reset-skips-freed",
					 pac_flush_note_freed(publisher->flusher, old.pblocks[i]));
			}
			PAC_OMIT("override-frees",
				 pac_space_replace(publisher->space, old.pblocks[i], free_at,
						   zero && publisher->rt->opts.discard_passdown));
		}
		pac_checkpoint_touch(publisher->checkpointer, change);
	}
}

static bool
groups_publish(struct pac_publisher *publisher, uint64_t last)
{
	const struct pac_mark *published = &publisher->journal->published;

	if (published->position.seq >= last) {
		return false;
	}
	while (published->position.seq < last) {
		const struct pac_group *group = pac_journal_take(publisher->journal);

		if (!group->carries) {
			pac_publish_record(publisher, &group->record);
		}
	}
	pac_store(&publisher->rt->shared.published_entries, published->entries);
	return true;
}

/*
 * With update_mode=sync: whether published entries have yet to reach the tree. Nothing more is
 * published meanwhile, so that the wait ends. Writes do not wait for a tree that cannot be updated,
 * nor while a checkpoint waits for the journal to carry parked entries.
 */
static bool
root_lags(const struct pac_publisher *publisher)
{
	return publisher->rt->opts.update_mode == PAC_UPDATE_SYNC &&
	       pac_pending_count(publisher->pending) > 0 &&
	       PAC_MUTATE("sync-spares-stuck-tree", pac_can_update_tree(publisher->rt), true) &&
	       publisher->checkpointer->state != PAC_CHECKPOINT_CARRY;
}

static bool
ops_answer(struct pac_publisher *publisher)
{
	struct pac_msg *msg;
	bool progress = false;

	while ((msg = STAILQ_FIRST(&publisher->waiting)) != NULL &&
	       msg->seq <= publisher->journal->published.position.seq) {
		STAILQ_REMOVE_HEAD(&publisher->waiting, link);
		if (msg->status == 0 && msg->port != NULL && !pac_op_of(msg)->durable) {
			PAC_OMIT("witness-writes",
				 pac_owner_note_write(publisher->owner, msg->seq));
		}
		pac_op_reply(publisher->rt, pac_op_of(msg), msg->status);
		progress = true;
	}
	return progress;
}

bool
pac_publish_poll(struct pac_publisher *publisher)
{
	struct pac_journal *journal = publisher->journal;
	bool write_back = publisher->rt->opts.write_mode == PAC_WRITE_BACK, progress;

	if (!pac_can_write(publisher->rt) || publisher->rt->lease.lapsed ||
	    PAC_MUTATE("outage-fails-writes", pac_base_is_overdue(publisher->rt), false)) {
		PAC_OMIT("zero-after-failed", publisher->abandoned = pac_journal_last(journal));
		return pac_ops_fail(publisher->rt, &publisher->waiting, -EIO);
	}

	/* An overdue anchor may hold up the tree, so the wait ends: the journal has the writes. */
	if (PAC_MUTATE("sync-keeps-waiting", root_lags(publisher), false) &&
	    PAC_MUTATE("sync-spares-overdue", !pac_anchor_is_overdue(publisher->rt), true)) {
		return false;
	}
	progress = ops_answer(publisher);
	progress |= groups_publish(publisher, PAC_MUTATE("publish-after-record", write_back, true) ?
						      journal->closed.seq :
						      journal->written);
	if (PAC_MUTATE("sync-waits", !root_lags(publisher), true)) {
		progress |= ops_answer(publisher);
	}
	return progress;
}
