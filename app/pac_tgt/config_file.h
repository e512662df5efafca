/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A config as text: reading a file of it, and replacing that file atomically. */

#ifndef PAC_CONFIG_FILE_H
#define PAC_CONFIG_FILE_H

#include "entry.h"

/*
 * Read a config in the format of SPDK's save_config. Every entry is waiting. An error names the
 * line. Returns 0 or the code in err.
 */
int tgt_config_read(const char *path, struct tgt_entries *entries, struct pac_error *err);

/*
 * The same, for a file that the target keeps. If the file has been emptied, this reads the copy
 * that the last write left. With nothing to read, the entries are the options that every volume
 * wants.
 */
int tgt_config_read_kept(const char *path, struct tgt_entries *entries, struct pac_error *err);

/* The entries, or those that pass the filter, in that format. Returns NULL without memory. */
json_object *tgt_config_format(const struct tgt_entries *entries,
			       bool (*filter)(const struct tgt_entry *entry));

/*
 * Make these entries the file's contents, durably. Contents that someone else has put there are
 * kept in PATH.old. Returns 0 or the code in err.
 */
int tgt_config_write(const char *path, const struct tgt_entries *entries, struct pac_error *err);

/* Returns the code in err. */
int tgt_config_no_memory(struct pac_error *err);

#endif
