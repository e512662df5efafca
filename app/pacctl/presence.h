/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Whether a volume's block device and its service are there, and who may change that. */

#ifndef CTL_PRESENCE_H
#define CTL_PRESENCE_H

#include "../common/disk_state.h"

/* Wait until no other pacctl opens or closes this name, and keep the others waiting in turn. */
int ctl_name_lock(const char *name, struct pac_error *err);
void ctl_name_unlock(void);

typedef bool ctl_presence_fn(const struct disk_state *state);

ctl_presence_fn ctl_device_is_gone, ctl_service_is_gone, ctl_link_is_gone;
/* The device's link, and those of its partitions. */
ctl_presence_fn ctl_links_are_ready;

/* Returns whether the condition has come true. A patience of 0 ends only at an interruption. */
bool ctl_presence_await(ctl_presence_fn *holds, const struct disk_state *state,
			uint64_t patience_ms);

#endif
