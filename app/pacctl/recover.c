/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Bringing a volume back: after a crash, after damage, or without its anchor. */

#include "commands.h"
#include "progress.h"
#include "volume.h"

#define GIVEN_UP                                                                                \
	"Adopting gives up rollback protection for everything before now. Without the "         \
	"anchor, nothing shows that this is the volume's latest state: whoever could write to " \
	"the base may have put back an older one, and flushed writes may be missing without "   \
	"an error. Blocks are still authenticated, and later rollbacks are detected again."

/* Fails if the replay has met a bad leaf. */
static int
leaves_check(const struct pac_posix *volume, struct pac_error *err)
{
	struct pac_stats stats;

	pac_volume_get_stats(volume->host.vol, &stats);
	if (stats.parked_blocks == 0) {
		return 0;
	}
	return pac_error_set(err, PAC_E_BAD_PAGE,
			     "the volume is recovered and takes writes, but a page of the "
			     "tree is damaged: 'pacctl verify' lists the blocks beneath it, "
			     "and --mark-lost gives them up");
}

int
ctl_recover(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;
	struct pac_posix volume;
	int rc;

	opts.repair = ctl_args_has(args, CTL_OPT_MARK_LOST);
	opts.accept_rollback = ctl_args_has(args, CTL_OPT_ACCEPT_ROLLBACK);
	opts.visit_branches = true;
	rc = ctl_volume_start(&volume, args, &opts, err);
	if (rc == 0) {
		ctl_volume_report(&volume);
		rc = pac_posix_check_online(&volume, err);
	}
	if (rc == 0) {
		rc = opts.repair ? ctl_volume_scrub(&volume, err) : leaves_check(&volume, err);
	}
	return pac_posix_detach(&volume, rc, err);
}

/*
 * Sets *needed unless the anchor opens the volume as it is. Fails if something is wrong that
 * adopting would not fix, or would only hide.
 */
static int
adoption_assess(struct pac_posix *volume, const struct ctl_args *args, bool *needed,
		struct pac_error *err)
{
	struct pac_options opts = args->opts;
	struct pac_seal seal;
	int rc;

	opts.inspect = true;
	rc = pac_posix_open(volume, &volume->anchor, &opts, err);
	switch (rc) {
	case 0:
		rc = ctl_anchor_load(&volume->anchor, &seal, err);
		*needed = rc == 0 && (seal.state & PAC_SEAL_MOVING);
		if (*needed) {
			ctl_warn("this anchor was being moved. Adopt only if the new one is lost, "
				 "or the volume will have two");
		} else {
			ctl_volume_report(volume);
		}
		return pac_posix_close(volume, rc, err);
	case PAC_E_ANCHOR_MISSING:
	case PAC_E_ANCHOR_BEHIND:
	case PAC_E_ROLLBACK:
	case PAC_E_HEADER:
		*needed = true;
		return 0;
	default:
		return rc;
	}
}

/* The seal counter goes on from the anchor's, so it says nothing of how old the state is. */
static void
adoption_report(const struct pac_posix *volume, bool preview)
{
	struct pac_stats stats;

	pac_volume_get_stats(volume->host.vol, &stats);
	ctl_report_info(&stats.info);
	ctl_report_number("disk_counter", stats.disk_counter);
	if (stats.anchor_counter != 0) {
		ctl_report_number("anchor_counter", stats.anchor_counter);
	}
	/* Scripts read this field in a preview too, where it must be the disk's counter. */
	ctl_report_number("seal_counter", preview ? stats.disk_counter : stats.seal_counter);
	ctl_report_recovery(volume->host.vol);
}

/* Without the confirmation it is a dry run, which shows what would be adopted. */
static int
adoption_make(struct pac_posix *volume, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;

	opts.inspect = !ctl_args_has(args, CTL_OPT_ACCEPT_ROLLBACK);
	opts.adopt = ctl_args_has(args, CTL_OPT_PREVIOUS) ? PAC_ADOPT_PREVIOUS : PAC_ADOPT_NEWEST;
	if (!opts.inspect) {
		ctl_warn(GIVEN_UP);
	}
	if (pac_posix_open(volume, &volume->anchor, &opts, err) != 0) {
		return err->code;
	}
	adoption_report(volume, opts.inspect);
	ctl_report_flag("adopted", !opts.inspect);
	if (opts.inspect) {
		return pac_error_set(err, PAC_E_UNCONFIRMED,
				     GIVEN_UP " Nothing was changed. To go ahead, add "
					      "--accept-rollback.");
	}
	return pac_posix_check_online(volume, err);
}

int
ctl_adopt(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	bool needed = false;
	int rc = ctl_volume_attach(&volume, args, ctl_args_has(args, CTL_OPT_ACCEPT_ROLLBACK), err);

	rc = rc ?: pac_posix_refuse_snapshot(&volume, err);
	rc = rc ?: adoption_assess(&volume, args, &needed, err);
	if (rc == 0 && needed) {
		rc = adoption_make(&volume, args, err);
	} else if (rc == 0) {
		ctl_warn("the anchor opens the volume as it is, so there is nothing to adopt");
		ctl_report_flag("adopted", false);
	}
	return pac_posix_detach(&volume, rc, err);
}
