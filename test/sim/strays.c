/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "strays.h"

#include "medium.h"

/* A block of a write, or the range of an unmap. */
struct late_write {
	enum pac_dev dev;
	uint64_t block;
	uint32_t count;
	bool unmap;
	uint8_t bytes[PAC_BLOCK_SIZE];
	TAILQ_ENTRY(late_write) link;
};

static TAILQ_HEAD(, late_write) g_late_writes = TAILQ_HEAD_INITIALIZER(g_late_writes);

static void
settle(struct late_write *late_write, uint8_t sectors)
{
	if (sectors != 0 && late_write->unmap) {
		SIM_TRACE("a stray unmap lands on blocks %" PRIu64 "+%u", late_write->block,
			  late_write->count);
		medium_unmap(late_write->block, late_write->count, sectors == MEDIUM_ALL_SECTORS,
			     0);
		g_count.late_unmaps++;
	} else if (sectors != 0) {
		SIM_TRACE("a stray write lands on base %d block %" PRIu64, late_write->dev,
			  late_write->block);
		medium_write(late_write->dev, late_write->block, late_write->bytes, sectors, 0);
		g_count.late_writes++;
	}
	TAILQ_REMOVE(&g_late_writes, late_write, link);
	free(late_write);
}

void
late_writes_settle(enum pac_dev dev, uint64_t block, uint64_t count, uint32_t odds)
{
	struct late_write *next;

	for (struct late_write *late_write = TAILQ_FIRST(&g_late_writes); late_write != NULL;
	     late_write = next) {
		next = TAILQ_NEXT(late_write, link);
		if (late_write->dev == dev &&
		    sim_overlap(late_write->block, late_write->count, block, count) &&
		    sim_one_in(odds)) {
			settle(late_write, medium_some_sectors());
		}
	}
}

void
late_writes_add(const struct pac_dev_io *io)
{
	struct pac_iov_cursor cursor = { io->iov, 0 };
	bool unmap = io->type == PAC_DEV_UNMAP;

	for (uint32_t i = 0; i < (unmap ? 1 : io->count); i++) {
		struct late_write *late_write = sim_realloc(NULL, sizeof(*late_write));

		late_write->dev = io->dev;
		late_write->block = io->block + i;
		late_write->count = unmap ? io->count : 1;
		late_write->unmap = unmap;
		if (!unmap) {
			pac_iov_gather(&cursor, late_write->bytes, PAC_BLOCK_SIZE);
		}
		TAILQ_INSERT_TAIL(&g_late_writes, late_write, link);
	}
}

void
late_writes_settle_all(void)
{
	late_writes_settle(PAC_DEV_DATA, 0, UINT64_MAX, 1);
	late_writes_settle(PAC_DEV_META, 0, UINT64_MAX, 1);
}

bool
late_writes_exist(void)
{
	return !TAILQ_EMPTY(&g_late_writes);
}

bool
late_writes_cover(enum pac_dev dev, uint64_t block)
{
	for (struct late_write *late_write = TAILQ_FIRST(&g_late_writes); late_write != NULL;
	     late_write = TAILQ_NEXT(late_write, link)) {
		if (late_write->dev == dev &&
		    sim_overlap(late_write->block, late_write->count, block, 1)) {
			return true;
		}
	}
	return false;
}
