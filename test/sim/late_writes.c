/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "late_writes.h"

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
static enum late_writes_origin g_origin;

void
late_writes_boot(bool handed_over)
{
	if (handed_over) {
		g_origin = LATE_WRITES_HANDED_OVER;
	} else {
		g_origin = late_writes_exist() ? LATE_WRITES_FOREIGN : LATE_WRITES_OWN;
	}
}

void
late_writes_set_origin(enum late_writes_origin origin)
{
	g_origin = origin;
}

static void
settle(struct late_write *late, uint8_t sectors)
{
	if (sectors != 0 && late->unmap) {
		SIM_TRACE("a late unmap lands on blocks %" PRIu64 "+%u", late->block, late->count);
		medium_unmap(late->block, late->count, sectors == MEDIUM_ALL_SECTORS, 0);
		g_count.late_unmaps++;
	} else if (sectors != 0) {
		SIM_TRACE("a late write lands on base %d block %" PRIu64, late->dev, late->block);
		medium_write(late->dev, late->block, late->bytes, sectors, 0);
		g_count.late_writes++;
	}
	TAILQ_REMOVE(&g_late_writes, late, link);
	free(late);
}

void
late_writes_settle(enum pac_dev dev, uint64_t block, uint64_t count, uint32_t odds)
{
	struct late_write *next;

	for (struct late_write *late = TAILQ_FIRST(&g_late_writes); late != NULL; late = next) {
		next = TAILQ_NEXT(late, link);
		if (late->dev == dev && sim_overlap(late->block, late->count, block, count) &&
		    sim_one_in(odds)) {
			settle(late, medium_some_sectors());
		}
	}
}

void
late_writes_add(const struct pac_dev_io *io)
{
	struct pac_iov_cursor cursor = { io->iov, 0 };
	bool unmap = io->type == PAC_DEV_UNMAP;

	for (uint32_t i = 0; i < (unmap ? 1 : io->count); i++) {
		struct late_write *late = sim_realloc(NULL, sizeof(*late));

		late->dev = io->dev;
		late->block = io->block + i;
		late->count = unmap ? io->count : 1;
		late->unmap = unmap;
		if (!unmap) {
			pac_iov_gather(&cursor, late->bytes, PAC_BLOCK_SIZE);
		}
		TAILQ_INSERT_TAIL(&g_late_writes, late, link);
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
late_writes_exist_from(enum late_writes_origin origin)
{
	return late_writes_exist() && g_origin == origin;
}

bool
late_writes_are_local(void)
{
	return late_writes_exist() && g_origin != LATE_WRITES_FOREIGN;
}

bool
late_writes_cover(enum pac_dev dev, uint64_t block)
{
	for (struct late_write *late = TAILQ_FIRST(&g_late_writes); late != NULL;
	     late = TAILQ_NEXT(late, link)) {
		if (late->dev == dev && sim_overlap(late->block, late->count, block, 1)) {
			return true;
		}
	}
	return false;
}
