/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/runtime/sector.h"

#include <inttypes.h>
#include <stdio.h>

#define LOG_WINDOW_NS	(60 * PAC_NS_PER_S)
#define LINES_IN_WINDOW 32

const char *
pac_base_name(const struct pac_runtime *rt, enum pac_dev dev)
{
	if (rt->host.dev_blocks[PAC_DEV_META] == 0) {
		return "the base";
	}
	return dev == PAC_DEV_DATA ? "the data base" : "the metadata base";
}

struct pac_sector_name
pac_sector_name(const struct pac_runtime *rt, enum pac_dev dev, uint64_t block)
{
	struct pac_sector_name name;

	snprintf(name.text, sizeof(name.text),
		 "sector %" PRIu64 " of %s (4 KiB at byte %" PRIu64 ")", block,
		 pac_base_name(rt, dev), block * PAC_BLOCK_SIZE);
	return name;
}

struct pac_sector_name
pac_sector_fault(const struct pac_runtime *rt, const struct pac_bad_sector *bad)
{
	struct pac_sector_name name = pac_sector_name(rt, bad->dev, bad->block);
	size_t length = strlen(name.text);

	snprintf(name.text + length, sizeof(name.text) - length, " %s",
		 bad->unreadable ? "cannot be read" : "is not what was written");
	return name;
}

static bool
log_has_room(struct pac_runtime *rt)
{
	struct pac_health *health = &rt->health;

	if (rt->now >= health->sector_window_end) {
		health->sector_window_end = rt->now + LOG_WINDOW_NS;
		health->sectors_logged = 0;
	}
	return health->sectors_logged++ < LINES_IN_WINDOW;
}

void
pac_sector_unreadable(struct pac_runtime *rt, const struct pac_dev_io *io)
{
	struct pac_sector_name name = pac_sector_name(rt, io->dev, io->block);
	struct pac_error err;

	if (io->count == 1) {
		pac_error_set(&err, PAC_E_IO, "the base failed a read of %s", name.text);
	} else {
		pac_error_set(&err, PAC_E_IO, "the base failed a read of %s and the %u after it",
			      name.text, io->count - 1);
	}
	if (log_has_room(rt)) {
		pac_log(rt, PAC_LOG_ERROR, "%s", err.message);
	}
	pac_store(&rt->shared.unreadable.dev, io->dev);
	pac_store(&rt->shared.unreadable.first, io->block);
	pac_store(&rt->shared.unreadable.mask, pac_mask(0, PAC_MIN(io->count, 63)));
	pac_health_note(rt, PAC_WARNING_SECTOR, &err);
	if (rt->opts.inspect && rt->state == PAC_STATE_INSPECTED) {
		pac_health_show(rt, &err);
	}
}

void
pac_sector_repaired(struct pac_runtime *rt, const struct pac_bad_sector *bad, const char *what)
{
	rt->health.repaired_metadata++;
	pac_note_sectors_harmless(rt, bad->dev, bad->block, 1);
	if (log_has_room(rt)) {
		pac_log(rt, PAC_LOG_ERROR, "%s is damaged, and %s: %s", what,
			pac_only_reads(rt) ? "can be repaired" : "is being repaired",
			pac_sector_fault(rt, bad).text);
	}
}

void
pac_sector_refuse(struct pac_runtime *rt, const struct pac_bad_sector *bad, const char *what,
		  const char *advice)
{
	advice = pac_base_advice(rt, advice);
	if (bad->unreadable) {
		PAC_REFUSE(rt, PAC_E_IO,
			   "the volume needs its %s, and %s: fix the base and try again; or %s",
			   what, pac_sector_fault(rt, bad).text, advice);
	} else {
		PAC_REFUSE(rt, PAC_E_ROLLBACK,
			   "rollback or tampering: the %s in %s is not the one that the anchor "
			   "sealed (seal %" PRIu64 "); %s",
			   what, pac_sector_name(rt, bad->dev, bad->block).text,
			   rt->sb->anchored.counter, advice);
	}
}
