/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Late writes and unmaps, which may still land after they have failed or their owner has ended. */

#ifndef SIM_LATE_WRITES_H
#define SIM_LATE_WRITES_H

#include "sim.h"

/* Who left the late writes. They are the present open's own from its first write. */
enum late_writes_origin {
	LATE_WRITES_OWN,
	LATE_WRITES_HANDED_OVER, /* an earlier open in the same process */
	LATE_WRITES_FOREIGN, /* an owner on another machine */
};

void late_writes_boot(bool handed_over);
void late_writes_set_origin(enum late_writes_origin origin);

/* Copies what the I/O would write. */
void late_writes_add(const struct pac_dev_io *io);

bool late_writes_exist(void);
bool late_writes_exist_from(enum late_writes_origin origin);
/* Whether there are any, and they come from this machine. */
bool late_writes_are_local(void);
bool late_writes_cover(enum pac_dev dev, uint64_t block);

/* Each in a range of blocks lands or is dropped, with the given odds against. */
void late_writes_settle(enum pac_dev dev, uint64_t block, uint64_t count, uint32_t odds);
void late_writes_settle_all(void);

#endif
