/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Carries out a config's waiting entries. An entry that fails, or that lacks a bdev, goes on
 * waiting and holds up only the entries that depend on it. The caller holds the keeper's lock.
 */

#ifndef PAC_RESTORE_H
#define PAC_RESTORE_H

#include "entry.h"

enum tgt_progress {
	TGT_PROGRESS_NONE, /* whatever still waits, waits for the operator or for its next try */
	TGT_PROGRESS_EXPECTED, /* an entry is running, or a volume is opening */
	TGT_PROGRESS_MADE,
};

/*
 * Run each entry that can run now. opening is a volume that is to leave offline, or NULL. What must
 * happen only once is first taken out of the file at kept_path, unless that is NULL.
 */
enum tgt_progress tgt_restore_pass(struct tgt_entries *entries, const char *opening,
				   const char *kept_path);

/* Let the next pass repeat the entries that have failed. */
void tgt_restore_hurry(struct tgt_entries *entries);

/* Remove the bdevs on files beneath an offline volume. Returns 0 or the code in err. */
int tgt_restore_release_files(struct tgt_entries *entries, struct pac_error *err);

/* Say why an unfinished entry has not succeeded. */
void tgt_restore_explain(const struct tgt_entries *entries, const struct tgt_entry *entry,
			 char *text, size_t size);

#endif
