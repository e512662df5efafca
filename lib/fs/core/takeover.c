/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/takeover.h"

#include "machine/machine.h"

static bool
is_leased(const struct pacfs *fs)
{
	return pac_anchor_lease_end(fs->anchor.store) != NULL;
}

static bool
needs_check(const struct pacfs *fs)
{
	return !fs->read_only && !fs->opts.base_fenced;
}

static struct pacfs_holder
holder_here(void)
{
	struct pacfs_holder holder = { .boot = pac_machine_identify_boot() };

	pac_machine_identify(holder.machine);
	return holder;
}

/* A container may get a new name at each start, but it shares its host's kernel. */
int
pacfs_takeover_check(const struct pacfs *fs, const struct pacfs_record *record,
		     struct pac_error *err)
{
	const struct pacfs_holder last = record->holder;
	struct pacfs_holder here;

	if (!needs_check(fs) || pac_is_zero(&last, sizeof(last))) {
		return 0;
	}
	here = holder_here();
	if (memcmp(last.machine, here.machine, sizeof(here.machine)) == 0 ||
	    (last.boot != 0 && last.boot == here.boot)) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_UNFENCED,
		"another machine has mounted the file system, and may still write to "
		"it: unmount it there, or power that machine off and add --store-fenced");
}

/* The load that follows reports whatever else is wrong with the anchor. */
int
pacfs_takeover_peek(struct pacfs *fs, struct pac_error *err)
{
	struct pac_anchor_call call = { .type = PAC_ANCHOR_PEEK };
	struct pacfs_record record;
	int rc;

	if (!needs_check(fs) || !is_leased(fs)) {
		return 0;
	}
	rc = pac_posix_anchor_call(&fs->anchor, &call, err);
	memcpy(&record, call.record, sizeof(record));
	if (rc != 0 || pacfs_record_parse(&record, err) != 0) {
		return rc == PAC_E_ANCHOR_DOWN ? rc : 0;
	}
	return pacfs_takeover_check(fs, &record, err);
}

void
pacfs_takeover_record(struct pacfs *fs, bool holds)
{
	fs->record.holder = holds && is_leased(fs) ? holder_here() : (struct pacfs_holder){};
}
