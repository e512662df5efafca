/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What an operator's call means for the config's entries, beyond what SPDK does with the call. */

#ifndef PAC_INTENT_H
#define PAC_INTENT_H

#include "entry.h"

/* Whether an operator's call is of the kind that deletes what it names. */
bool tgt_call_deletes(const struct tgt_entry *call);

/* Whether an operator's call may make entries disappear on purpose. */
bool tgt_call_may_remove(const struct tgt_entry *call);

/* Whether the call deletes what the entry makes, or the thing that has it inside. */
bool tgt_call_names(const struct tgt_entry *call, const struct tgt_entry *entry);

/*
 * Drop the waiting entries that a deleting call names, and all that rests on them. SPDK fails such
 * a call if they are all that it names. Returns true in that case, and the call then counts as a
 * success.
 */
bool tgt_call_forget(struct tgt_entries *entries, const struct tgt_entry *call, bool succeeded);

/* Before SPDK gets the call. Sets names_volume, and may give a new disk its number. */
void tgt_call_prepare(const struct tgt_entries *entries, struct tgt_entry *call);

#endif
