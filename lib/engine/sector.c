/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

#include <stdio.h>

#define LOG_WINDOW_NS	(60 * PAC_NS_PER_S)
#define LINES_IN_WINDOW 32

struct pac_sector_name
pac_sector_name(const struct pac_volume *vol, enum pac_dev dev, uint64_t block)
{
	struct pac_sector_name name;

	snprintf(name.text, sizeof(name.text),
		 "sector %" PRIu64 " of %s (4 KiB at byte %" PRIu64 ")", block,
		 pac_disk_name(vol, dev), block * PAC_BLOCK_SIZE);
	return name;
}

struct pac_sector_name
pac_sector_fault(const struct pac_volume *vol, const struct pac_bad_sector *bad)
{
	struct pac_sector_name name = pac_sector_name(vol, bad->dev, bad->block);
	size_t length = strlen(name.text);

	snprintf(name.text + length, sizeof(name.text) - length, " %s",
		 bad->unreadable ? "cannot be read" : "is not what was written");
	return name;
}

static bool
log_has_room(struct pac_volume *vol)
{
	struct pac_reporter *reporter = &vol->reporter;

	if (vol->now >= reporter->sector_window_end) {
		reporter->sector_window_end = vol->now + LOG_WINDOW_NS;
		reporter->sectors_logged = 0;
	}
	return reporter->sectors_logged++ < LINES_IN_WINDOW;
}

void
pac_sector_unreadable(struct pac_volume *vol, const struct pac_dev_io *io)
{
	struct pac_sector_name name = pac_sector_name(vol, io->dev, io->block);
	struct pac_error err;

	if (io->count == 1) {
		pac_error_set(&err, PAC_E_IO, "the base failed a read of %s", name.text);
	} else {
		pac_error_set(&err, PAC_E_IO, "the base failed a read of %s and the %u after it",
			      name.text, io->count - 1);
	}
	if (log_has_room(vol)) {
		pac_report(vol, PAC_LOG_ERROR, "%s", err.message);
	}
	if (pac_volume_updates(vol) || vol->state == PAC_STATE_INSPECTED) {
		vol->stats.last_error = err;
	}
}

void
pac_sector_repaired(struct pac_volume *vol, const struct pac_bad_sector *bad, const char *what)
{
	vol->stats.repaired_metadata++;
	if (log_has_room(vol)) {
		pac_report(vol, PAC_LOG_ERROR, "%s is damaged, and %s: %s", what,
			   vol->opts.inspect ? "can be repaired" : "is being repaired",
			   pac_sector_fault(vol, bad).text);
	}
}

void
pac_sector_refuse(struct pac_volume *vol, const struct pac_bad_sector *bad, const char *what,
		  const char *advice)
{
	if (bad->unreadable) {
		pac_volume_stop(
			vol, PAC_STATE_FAILED, PAC_E_IO,
			"the volume needs its %s, and %s: mend the base and try again; or %s", what,
			pac_sector_fault(vol, bad).text, advice);
	} else {
		pac_volume_stop(
			vol, PAC_STATE_FAILED, PAC_E_ROLLBACK,
			"rollback or tampering: the %s in %s is not the one that the anchor "
			"sealed (seal %" PRIu64 "); %s",
			what, pac_sector_name(vol, bad->dev, bad->block).text,
			vol->anchored.counter, advice);
	}
}
