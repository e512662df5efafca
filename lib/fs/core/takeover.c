/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/takeover.h"

#include "machine/machine.h"

static struct pacfs_holder
holder_here(void)
{
	struct pacfs_holder holder = { .boot = pac_machine_identify_boot() };

	pac_machine_identify(holder.machine);
	return holder;
}

/* A container may get a new name at each start, but it shares its host's kernel. */
int
pacfs_takeover_check(const struct pacfs *fs, struct pac_error *err)
{
	const struct pacfs_holder last = fs->record.holder, here = holder_here();

	if (fs->opts.base_fenced || pac_is_zero(&last, sizeof(last)) ||
	    memcmp(last.machine, here.machine, sizeof(here.machine)) == 0 ||
	    (last.boot != 0 && last.boot == here.boot)) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_UNFENCED,
		"another machine mounted the file system and never unmounted it, so its "
		"late writes could damage files: power that machine off, then add "
		"--store-fenced");
}

void
pacfs_takeover_record(struct pacfs *fs, bool holds)
{
	bool is_leased = pac_anchor_lease_end(fs->anchor.store) != NULL;

	fs->record.holder = holds && is_leased ? holder_here() : (struct pacfs_holder){};
}
