/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The bases that a restore fills. From the first write until the last, block 0 of each holds a mark
 * in place of the header or the label. So an unfinished restore opens as nothing, and can be told
 * from a base that holds something of value.
 */

#ifndef CTL_DESTINATION_H
#define CTL_DESTINATION_H

#include "args.h"
#include "blocks.h"

#include "posix/device.h"

struct ctl_destination {
	struct pac_posix_device *bases; /* PAC_DEVS of them, which their owner closes */
	const struct pac_layout *layout;
	/* The files that this restore has created. */
	const char *made[PAC_DEVS];
};

/* Lock the bases that the options name, and make any that is missing. */
int ctl_destination_open(struct ctl_destination *to, const struct ctl_args *args,
			 struct pac_error *err);

/*
 * Returns the path of a base that is neither blank at both ends nor marked, or NULL. If except is
 * not NULL, the bases of the volume with that uuid do not count.
 */
const char *ctl_destination_find_data(const struct ctl_destination *to, const uint8_t *except);

/*
 * Whether a restore has finished the bases, and nothing has opened them since but, if clone is not
 * NULL, the making of the clone with that uuid. A volume's own base, or a copy of it, never passes.
 */
bool ctl_destination_was_finished(const struct ctl_destination *to, const uint8_t *clone);

/* Mark the bases, and durably copy to them all the listed blocks but the header area. */
int ctl_destination_fill(const struct ctl_destination *to, const struct ctl_blocks *blocks,
			 const struct pac_source *source, struct pac_error *err);

/* Write the header area. The bases are then a copy of the snapshot. */
int ctl_destination_finish(const struct ctl_destination *to, const struct pac_header_area *area,
			   struct pac_error *err);

/* After a failure: remove the files that were made. */
void ctl_destination_abandon(const struct ctl_destination *to);

#endif
