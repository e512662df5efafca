/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Brings the entries up to date with what SPDK has now. SPDK's own config lacks whatever is
 * waiting, and whatever went away with a disk. Only an operator's call may take an entry out for
 * good. The caller holds the keeper's lock.
 */

#ifndef PAC_TRACK_H
#define PAC_TRACK_H

#include "entry.h"

/*
 * calls are the operators' calls that are under way. Unless keep_lost is set, or one of them takes
 * a volume offline, an entry that SPDK no longer lists is dropped. After a failure, nothing has
 * changed. Returns 0 or the code in err.
 */
int tgt_track_refresh(struct tgt_entries *entries, const struct tgt_entries *calls, bool keep_lost,
		      struct pac_error *err);

#endif
