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

/* Whether an operator's call is of the kind that deletes what it names. */
bool tgt_call_deletes(const struct tgt_entry *call);

/* Whether an operator's call may make entries disappear on purpose. */
bool tgt_call_may_remove(const struct tgt_entry *call);

/*
 * calls are the operators' calls that are under way. Unless keep_lost is set, or one of them takes
 * a volume offline, an entry that SPDK no longer lists is dropped. After a failure, nothing has
 * changed. Returns 0 or the code in err.
 */
int tgt_track_refresh(struct tgt_entries *entries, const struct tgt_entries *calls, bool keep_lost,
		      struct pac_error *err);

/*
 * Drop the waiting entries that a deleting call names, and all that rests on them. SPDK fails such
 * a call if they are all that it names. Returns true in that case, and the call then counts as a
 * success.
 */
bool tgt_track_forget(struct tgt_entries *entries, const struct tgt_entry *call, bool succeeded);

/* SPDK gives a new namespace or SCSI target the lowest free number. Keep it off a waiting one's. */
void tgt_track_choose_number(const struct tgt_entries *entries, struct tgt_entry *call);

#endif
