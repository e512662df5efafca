/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The checkpointer and the parts beneath it, on the fixture, with a stand-in for the publisher. */

#ifndef PAC_UT_CHECKPOINT_PARTS_H
#define PAC_UT_CHECKPOINT_PARTS_H

#include "lib/engine/merkle/tree_parts.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/ceiling.h"
#include "engine/alloc/reuse.h"
#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/mapping/apply.h"
#include "engine/mapping/parking.h"

#define TABLE_SIZE 256

static struct pac_journal g_journal;
static struct pac_pending g_pending;
static struct pac_space g_space;
static struct pac_ceiling g_ceiling;
static struct pac_reuse g_reuse;
static struct pac_allocator g_allocator;
static struct pac_parking g_parking;
static struct pac_applier g_applier;
static struct pac_checkpointer g_checkpointer;

/* How many entries may stay pending. At the start, all may: only a checkpoint applies them. */
static uint32_t g_backlog;

/* Build the parts, and load the anchor's checkpoint. */
static inline void
checkpoint_parts_init(void)
{
	g_journal = (struct pac_journal){ &g_rt, &g_sb, &g_disk };
	g_pending = (struct pac_pending){};
	g_space = (struct pac_space){};
	g_ceiling = (struct pac_ceiling){ &g_rt, &g_sb, &g_journal, &g_pending, &g_space };
	g_reuse = (struct pac_reuse){ &g_rt, &g_sb, &g_flusher, &g_space };
	g_allocator = (struct pac_allocator){ &g_rt, &g_sb, .pending = &g_pending,
					      .space = &g_space, .ceiling = &g_ceiling };
	g_parking = (struct pac_parking){ &g_rt, &g_sb, &g_journal, &g_pending, &g_space };
	g_applier = (struct pac_applier){ &g_rt,      &g_sb,	&g_alarm,     g_bitmaps, &g_tree,
					  &g_pending, &g_reuse, &g_allocator, &g_parking };
	g_checkpointer =
		(struct pac_checkpointer){ &g_rt,      &g_sb,	 &g_disk,    g_bitmaps, &g_tree,
					   &g_journal, &g_space, &g_parking, &g_applier };
	g_backlog = TABLE_SIZE;

	tree_parts_init();
	UT_REQUIRE(pac_journal_init(&g_journal));
	UT_REQUIRE(pac_pending_init(&g_pending, TABLE_SIZE, FIXTURE_LEAVES));
	UT_REQUIRE(pac_pending_init(&g_parking.table, TABLE_SIZE, FIXTURE_LEAVES));
	UT_REQUIRE(pac_space_init(&g_space, &g_sb.layout, TABLE_SIZE));
	UT_REQUIRE(pac_checkpoint_init(&g_checkpointer));
	pac_journal_restart(&g_journal, &g_sb.anchored.sealed);
	tree_parts_load();
}

static inline void
checkpoint_parts_fini(void)
{
	pac_checkpoint_fini(&g_checkpointer);
	pac_space_fini(&g_space);
	pac_pending_fini(&g_parking.table);
	pac_pending_fini(&g_pending);
	pac_journal_fini(&g_journal);
	tree_parts_fini();
}

static inline bool
records_publish(void)
{
	uint64_t last =
		g_rt.opts.write_mode == PAC_WRITE_BACK ? g_journal.closed.seq : g_journal.written;
	bool progress = g_journal.published.position.seq < last;

	while (g_journal.published.position.seq < last) {
		const struct pac_group *group = pac_journal_take(&g_journal);
		const struct pac_change *change = NULL;
		struct pac_overridden old;

		while (!group->carries &&
		       (change = pac_record_next(&group->record, change)) != NULL) {
			pac_pending_put(&g_pending, change->block, change->count, change->entries,
					group->record.seq, group->record.seq, &old);
			pac_checkpoint_touch(&g_checkpointer, change);
		}
	}
	return progress;
}

static inline bool
checkpoint_parts_poll(void)
{
	bool progress = pac_journal_poll(&g_journal);

	progress |= records_publish();
	progress |= pac_checkpoint_poll(&g_checkpointer);
	progress |= pac_apply_poll(&g_applier, g_backlog);
	progress |= pac_tree_poll(&g_tree);
	return progress;
}

/* Journal a write of one block, and return its entry. The record's write is left outstanding. */
static inline struct pac_entry
write_start(uint64_t block)
{
	struct pac_entry entry = fixture_entry();

	UT_REQUIRE(pac_journal_append(&g_journal, block, 1, &entry));
	fixture_poll();
	return entry;
}

/* The same, and complete that write and no other I/O, so that the entry is published. */
static inline struct pac_entry
write_block(uint64_t block)
{
	uint32_t index = g_host.io_count;
	struct pac_entry entry = write_start(block);

	fixture_complete(index);
	return entry;
}

#endif
