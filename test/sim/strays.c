/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "strays.h"

#include "medium.h"

/* A block of a write, or the range of an unmap. */
struct stray {
	enum pac_dev dev;
	uint64_t block;
	uint32_t count;
	bool unmap;
	uint8_t bytes[PAC_BLOCK_SIZE];
	TAILQ_ENTRY(stray) link;
};

static TAILQ_HEAD(, stray) g_strays = TAILQ_HEAD_INITIALIZER(g_strays);

static void
settle(struct stray *stray, uint8_t sectors)
{
	if (sectors != 0 && stray->unmap) {
		SIM_TRACE("a stray unmap lands on blocks %" PRIu64 "+%u", stray->block,
			  stray->count);
		medium_unmap(stray->block, stray->count, sectors == MEDIUM_ALL_SECTORS, 0);
		g_count.late_unmaps++;
	} else if (sectors != 0) {
		SIM_TRACE("a stray write lands on base %d block %" PRIu64, stray->dev,
			  stray->block);
		medium_write(stray->dev, stray->block, stray->bytes, sectors, 0);
		g_count.late_writes++;
	}
	TAILQ_REMOVE(&g_strays, stray, link);
	free(stray);
}

void
strays_settle(enum pac_dev dev, uint64_t block, uint64_t count, uint32_t odds)
{
	struct stray *next;

	for (struct stray *stray = TAILQ_FIRST(&g_strays); stray != NULL; stray = next) {
		next = TAILQ_NEXT(stray, link);
		if (stray->dev == dev && sim_overlap(stray->block, stray->count, block, count) &&
		    sim_one_in(odds)) {
			settle(stray, medium_some_sectors());
		}
	}
}

void
strays_add(const struct pac_dev_io *io)
{
	struct pac_iov_cursor cursor = { io->iov, 0 };
	bool unmap = io->type == PAC_DEV_UNMAP;

	for (uint32_t i = 0; i < (unmap ? 1 : io->count); i++) {
		struct stray *stray = sim_realloc(NULL, sizeof(*stray));

		stray->dev = io->dev;
		stray->block = io->block + i;
		stray->count = unmap ? io->count : 1;
		stray->unmap = unmap;
		if (!unmap) {
			pac_iov_gather(&cursor, stray->bytes, PAC_BLOCK_SIZE);
		}
		TAILQ_INSERT_TAIL(&g_strays, stray, link);
	}
}

void
strays_settle_all(void)
{
	strays_settle(PAC_DEV_DATA, 0, UINT64_MAX, 1);
	strays_settle(PAC_DEV_META, 0, UINT64_MAX, 1);
}

bool
strays_exist(void)
{
	return !TAILQ_EMPTY(&g_strays);
}

bool
strays_cover(enum pac_dev dev, uint64_t block)
{
	for (struct stray *stray = TAILQ_FIRST(&g_strays); stray != NULL;
	     stray = TAILQ_NEXT(stray, link)) {
		if (stray->dev == dev && sim_overlap(stray->block, stray->count, block, 1)) {
			return true;
		}
	}
	return false;
}
