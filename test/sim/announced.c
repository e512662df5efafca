/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "announced.h"

#include "engine/volume/volume.h"
#include "pblocks.h"
#include "scheduler.h"
#include "sim.h"

static struct {
	/* A record that may be published only after the flush with this number; or 0. */
	uint64_t seq;
	uint64_t flush;
	uint64_t carried;
} g_announced;

void
announced_boot(void)
{
	memset(&g_announced, 0, sizeof(g_announced));
}

static bool
record_holds(const struct pac_record *record, const struct pac_change *write)
{
	const struct pac_change *change = NULL;

	while ((change = pac_record_next(record, change)) != NULL) {
		if (change->type == PAC_CHANGE_WRITE &&
		    change->entries[0].pblock == write->entries[0].pblock) {
			return true;
		}
	}
	return false;
}

static const struct pac_record *
record_after(const struct pac_record *record)
{
	const struct pac_record *next = pblocks_sent_record(record->seq + 1);

	return next != NULL && pac_hash_equal(&next->previous, &record->mac) ? next : NULL;
}

/* Whether a change behind this one, in the records that were sent, has one of its blocks. */
static bool
is_overlapped(const struct pac_record *record, const struct pac_change *write)
{
	const struct pac_change *change = write;

	for (; record != NULL; record = record_after(record)) {
		while ((change = pac_record_next(record, change)) != NULL) {
			if (sim_overlap(write->block, write->count, change->block, change->count)) {
				return true;
			}
		}
	}
	return false;
}

void
announced_note_rewrite(const struct pac_record *old, const struct pac_record *record)
{
	const struct pac_change *change = NULL;

	while ((change = pac_record_next(old, change)) != NULL) {
		if (change->type == PAC_CHANGE_WRITE && !record_holds(record, change) &&
		    is_overlapped(old, change)) {
			g_announced.seq = record->seq;
			g_announced.flush = g_sim.vol->flusher.begun + 1;
			g_count.record_barriers++;
		}
	}
}

/* A replay would put a carried entry after a newer change that comes before it in the journal. */
static void
carry_check(const struct pac_journal *journal)
{
	const struct pac_record *carry =
		&journal->groups[journal->carried % journal->window].record;

	for (uint64_t seq = journal->published.position.seq + 1; seq < journal->carried; seq++) {
		const struct pac_group *group = &journal->groups[seq % journal->window];
		const struct pac_change *change = NULL, *parked = NULL;

		while (!group->carries &&
		       (change = pac_record_next(&group->record, change)) != NULL) {
			while ((parked = pac_record_next(carry, parked)) != NULL) {
				SIM_CHECK(!sim_overlap(parked->block, parked->count, change->block,
						       change->count),
					  "carry-undoes",
					  "a carried entry follows a newer one in record %" PRIu64,
					  seq);
			}
		}
	}
}

void
announced_check_poll(void)
{
	const struct pac_volume *vol = g_sim.vol;
	const struct pac_msg *ticket;

	SIM_CHECK(vol->journal.published.position.seq < g_announced.seq ||
			  pac_flush_has_ended(&vol->flusher, g_announced.flush),
		  "old-order",
		  "a power loss could bring back record %" PRIu64 " with another order of writes",
		  g_announced.seq);
	SIM_CHECK(vol->journal.carried == g_announced.carried || vol->journal.unconfirmed == 0,
		  "carry-unconfirmed", "parked entries give way to a write that may be withdrawn");
	if (vol->journal.carried != g_announced.carried) {
		carry_check(&vol->journal);
	}
	g_announced.carried = vol->journal.carried;

	STAILQ_FOREACH(ticket, &vol->publisher.waiting, link) {
		const struct pac_op *op = pac_op_of_ticket((struct pac_msg *)ticket);

		SIM_CHECK(op->announcement != PAC_ANNOUNCEMENT_JOURNALED ||
				  op->key_number == vol->sb.keys->number,
			  "old-key", "a write under the previous key has entered the journal");
	}
}

void
announced_check_idle(uint64_t deadline)
{
	const struct pac_volume *vol = g_sim.vol;

	SIM_CHECK(pac_journal_ready(&vol->journal) >= vol->journal.written ||
			  vol->rt.lease.awaited ||
			  deadline <= scheduler_now() + vol->rt.opts.limits.data_lag_us * SIM_US,
		  "data-lag", "a record waits for its data without a limit");
}
